"""One call of the user's function: its arguments in, and its results out.

The function gets copies that its framework owns, and never the job's buffers. So it may change
them or keep them, and a traceback that holds them is safe to look at once the job is gone.
"""

import contextlib
import ctypes
import functools
import gc
import inspect
import math
import numbers
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vramp import _pool, _streams
from vramp._errors import ArgumentError, Error
from vramp._library import lib
from vramp._map import arrays, backends, modules, results, structs
from vramp._map.arrays import DType, HostArray, Shape
from vramp._map.domain import Box, Layout
from vramp._map.results import Nest, Total
from vramp._stats import Peak


@dataclass(frozen=True)
class Signature:
    names: list[str]  # of the positional parameters, as far as they are known
    wants_segment: bool

    @staticmethod
    def of(fn: Any, count: int) -> "Signature":
        try:
            found = inspect.signature(fn.forward if modules.is_module(fn) else fn).parameters
        except (TypeError, ValueError):
            return Signature([], False)
        positional = [p.name for p in found.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
        segment = None if "segment" in positional else found.get("segment")
        wants = segment is not None and any(segment.default is d for d in (segment.empty, None))
        return Signature(positional, wants)

    def name(self, stem: str, position: int) -> str:
        return f"{stem} ({self.names[position]})" if position < len(self.names) else stem


@dataclass(frozen=True, eq=False)
class Result:
    """One thing that a call has returned."""

    name: str
    array: Any
    owner: backends.Backend
    total: type[Total] | None

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        """As it goes to the job."""
        dtype = arrays.dtype_of(self.array)
        if not self.total:
            return dtype
        kind = getattr(dtype, "kind", None) or ("c" if dtype.is_complex else "f")
        if kind not in "biuf" or dtype.itemsize > 8:
            raise TypeError(f"{self.name} is a total of {dtype}, and not of real numbers")
        fits = dtype.itemsize <= (4 if kind == "f" else 2)
        return np.dtype("float32" if fits else "float64")


class Site:
    """A backend on a device. Use it with that device current."""

    def __init__(self, backend: backends.Backend, pool: _pool.Pool) -> None:
        self.backend, self.pool = backend, pool
        self._users = [backend, *backend.companions()]
        self._meters = [meter for each in self._users for meter in each.meters()]
        self.is_counted = backend.replaced or bool(backend.meters())
        self.shortage: Exception | None = None  # the last
        self.last_peak = 0
        self.tolerated = 0  # bytes left live, for which no full collection is made
        self._unswept = 0

    @functools.cached_property
    def _stream(self) -> _pool.Stream | None:
        stream = self.backend.stream()
        return None if stream is None else self.pool.stream(_streams.handle_of(stream))

    def _copy(self, to: int, source: int, count: int) -> None:
        if self._stream is None:
            ctypes.memmove(to, source, count)
        elif count:
            lib.vramp_stream_copy(self._stream.wrapper, to, source, count)

    def follow(self, stream: int) -> None:
        if self._stream:
            lib.vramp_stream_wait(self._stream.wrapper, stream)

    def lead(self, stream: int) -> None:
        if self._stream:
            lib.vramp_stream_wait(stream, self._stream.wrapper)

    def settle(self) -> None:
        """An error here is the echo of one that is on its way to the caller."""
        with contextlib.suppress(Error):
            if self._stream:
                lib.vramp_stream_synchronize(self._stream.wrapper)

    def release_caches(self) -> None:
        for each in self._users:
            each.release_cache()

    def check(self, array: HostArray) -> None:
        if self.backend.native(array.dtype) is None:
            raise TypeError(
                f"{array.name} has the dtype {array.dtype}, which the backend "
                f'"{self.backend.name}" lacks'
            )

    def load(self, address: int, layout: Layout, box: Box, travel: Shape) -> Any:
        """A copy of bytes whose axes lie in the order `travel`, laid out as the original is."""
        backend, shape, dtype = self.backend, layout.shape_in(box), layout.dtype
        array = backend.empty(tuple(shape[axis] for axis in travel), dtype)
        self._copy(backend.address(array), address, math.prod(shape) * dtype.itemsize)
        if not getattr(dtype, "isnative", True) and backend.name != "numpy":
            array = backend.swapped(array, dtype)
        if travel != layout.memory:
            array = backend.dense(backend.permute(array, [travel.index(a) for a in layout.memory]))
        in_order = layout.memory == tuple(range(len(shape)))
        return array if in_order else backend.permute(array, arrays.inverse(layout.memory))

    def upload(self, data: Any, layout: Layout, box: Box) -> Any:
        """The same for `data`, which is that part of the array."""
        dense = np.asarray(data.transpose(layout.memory), order="C")
        return self.load(arrays.address_of(dense), layout, box, layout.memory)

    def store(self, result: Result, address: int, travel: Shape, *, swap: bool = False) -> None:
        owner, dtype = result.owner, result.dtype
        array = owner.convert(result.array, dtype) if result.total else result.array
        array = owner.dense(owner.permute(array, travel))
        array = owner.swapped(array, dtype) if swap else array
        self._copy(address, owner.address(array), math.prod(result.shape) * dtype.itemsize)
        if owner is not self.backend:
            self.settle()  # a pinned one would be read after it is gone

    def download(self, result: Result) -> Any:
        data = np.empty(result.shape, arrays.stand_in(result.dtype))
        self.store(result, arrays.address_of(data), tuple(range(data.ndim)))
        self.settle()
        return data

    def receive(self, returned: Any) -> tuple[Nest, list[Result]]:
        nest, values = results.unnest(returned)
        if not values:
            raise ArgumentError(f"the function returned {returned!r}, and no array")
        return nest, list(map(self._receive_one, values, nest.names("result")))

    def _receive_one(self, value: Any, name: str) -> Result:
        total = type(value) if isinstance(value, Total) else None
        array = value.terms if total else value
        owned = self.backend.owns(array)
        if isinstance(array, numbers.Number | np.generic) or (
            getattr(array, "shape", None) == () and not total
        ):
            raise TypeError(
                f"{name} is one number, which would depend on the split. For a total over all "
                "items, return vramp.Sum(terms), with a term for each."
            )
        if (
            not owned
            and not isinstance(array, np.ndarray)
            and not (arrays.is_tensor(array) and array.is_cpu)
        ):
            raise TypeError(
                f"{name} is {arrays.kind_of(array)}, and not an array of the backend "
                f'"{self.backend.name}" on {self.pool.name}'
            )
        arrays.check_plain(array, name)
        return Result(name, array, self.backend if owned else backends.on_host(array), total)

    @contextlib.contextmanager
    def _counted(self, own: structs.OwnMemory) -> Iterator[Peak]:
        with contextlib.closing(Peak(self.pool)) as pooled, contextlib.ExitStack() as stack:
            for meter in self._meters:
                stack.enter_context(meter(own))
            yield pooled

    def attempt(self, work: Callable[[], None], own: structs.OwnMemory) -> str | None:
        """Measures `work`, and gives the reason if it ran out of memory."""
        reason = None
        with self._counted(own) as pooled:
            try:
                work()
            except Exception as error:
                if not backends.is_out_of_memory(error):
                    raise
                traceback.clear_frames(error.__traceback__)  # which hold its arrays
                self.shortage = error
                reason = f"{type(error).__name__}: {error}".split("\n")[0].rstrip(": ")
        self.last_peak = pooled.bytes + own.peak_live_bytes - own.start_live_bytes
        kept = pooled.live_bytes - pooled.start_live_bytes + own.live_bytes - own.start_live_bytes
        # Arrays in cycles. The collector counts objects and not bytes, and may come far too late.
        self._unswept = max(self._unswept + kept, 0)
        if reason or self._unswept > self.last_peak // 8:
            self._sweep(own, thoroughly=bool(reason))
        return reason

    def _sweep(self, own: structs.OwnMemory, *, thoroughly: bool) -> None:
        """The young objects first, since all of them take a tenth of a second beside PyTorch."""
        for generation in (2,) if thoroughly else (1, 2):
            after = structs.OwnMemory()
            with self._counted(after) as pooled:
                gc.collect(generation)
            own.live_bytes, own.held_bytes = after.live_bytes, after.held_bytes
            self._unswept += pooled.live_bytes - pooled.start_live_bytes
            self._unswept += after.live_bytes - after.start_live_bytes
            if self._unswept <= max(self.last_peak // 8, self.tolerated):
                return
        self._unswept = 0


def check_alike(
    nest: Nest, found: Sequence[Result], first_nest: Nest, totals: Sequence[object]
) -> None:
    """Against what the first call returned."""
    if nest != first_nest:
        raise ArgumentError(f"the function returned {first_nest} at first, and now {nest}")
    for result, total in zip(found, totals, strict=True):
        if result.total is not total:
            raise TypeError(f"{result.name} is not the same kind of result as in the first call")
