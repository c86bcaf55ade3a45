"""The caller's arguments, and the checks of them that need no device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vramp import _pool
from vramp._errors import ArgumentError
from vramp._map import arrays, backends, domain, progress, targets
from vramp._map.arrays import HostArray, Whole
from vramp._map.call import Signature
from vramp._sizes import Size, as_bytes


@dataclass(frozen=True, kw_only=True)
class Request:
    fn: Callable[..., Any]
    arguments: Sequence[Any]
    halo: Any = None
    mask: Any = None
    align: Any = None
    limit: Size | None = None
    device: _pool.Device = None
    backend: str | None = None
    out: Any = None
    progress: Any = False
    state: Any = None
    rounds: int = 1
    until: Callable[..., object] | None = None
    measured: bool = False  # its report will be read


@dataclass(frozen=True)
class Checked:
    arguments: list[HostArray | Whole]  # state first; a whole array holds a HostArray
    state_count: int
    wants_segment: bool
    ways: list[domain.Domain]  # the next is tried if nothing fits
    out: dict[Any, HostArray]

    @property
    def inputs(self) -> list[HostArray]:
        return [each for each in self.arguments if isinstance(each, HostArray)]

    @property
    def wholes(self) -> list[HostArray]:
        values = (each.value for each in self.arguments if isinstance(each, Whole))
        return [value for value in values if isinstance(value, HostArray)]


def _advice(value: object) -> str:
    if type(value).__module__.startswith("dask."):
        return ". For Dask's arrays there is vramp.dask.map."
    if hasattr(value, "dataobj"):
        return ". For an image, give numpy.asanyarray(image.dataobj)."
    if hasattr(value, "shape") and not hasattr(value, "__cuda_array_interface__"):
        return ". Load it with numpy.asanyarray(), or to pass it unsplit wrap it in vramp.whole()."
    return ". To pass it unsplit, wrap it in vramp.whole()."


def _accept(value: Any, name: str) -> HostArray | Whole:
    if isinstance(value, Whole):
        return (
            Whole(arrays.accept(value.value, name)) if arrays.is_host_array(value.value) else value
        )
    array = arrays.accept(value, name, "" if arrays.is_host_array(value) else _advice(value))
    if not array.data.ndim:
        raise ArgumentError(f"{name} has the shape (), and cannot be cut{_advice(None)}")
    return array


def check(r: Request) -> Checked:
    if not callable(r.fn):
        raise TypeError(f"the first argument is {arrays.kind_of(r.fn)}, and not a function")
    progress.check(r.progress)
    backends.check_name(r.backend)
    as_bytes(r.limit or 0, "limit", whole=100)
    several = isinstance(r.state, tuple | list)
    states = [] if r.state is None else list(r.state) if several else [r.state]
    signature = Signature.of(r.fn, len(states) + len(r.arguments))
    arguments: list[HostArray | Whole] = [
        arrays.accept(state, signature.name(f"state[{i}]" if several else "state", i))
        for i, state in enumerate(states)
    ]
    for i, each in enumerate(r.arguments):
        arguments.append(_accept(each, signature.name(f"arrays[{i}]", len(states) + i)))
    inputs = [each for each in arguments if isinstance(each, HostArray)]
    if not inputs:
        raise ArgumentError("there is no array to split")
    ways = domain.read(inputs, r.halo, r.mask, r.align)
    return Checked(arguments, len(states), signature.wants_segment, ways, targets.read_out(r.out))
