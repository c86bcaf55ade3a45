"""The axes along which arrays are cut, from `halo`, `mask` and `align`; and how each array lies."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vramp._errors import ArgumentError
from vramp._map import arrays
from vramp._map.arrays import DType, HostArray, Shape

MOST_AXES = 4  # of a job

# With more planes than this, the rows that are staged get too short for the copy engine.
_MOST_PLANES = 8192

# An axis up to this long is likely to hold echoes or channels, and is cut only if need be.
_SHORT = 32

# A slice for each of the domain's axes.
Box = tuple[slice, ...]


@dataclass(frozen=True)
class Axis:
    length: int  # in the first array
    shared: bool  # all arrays have that length; otherwise it holds channels
    halo: int = 0  # a multiple of align
    align: int = 1
    cut: bool = False


@dataclass(frozen=True)
class Domain:
    axes: tuple[Axis, ...]
    trailing: bool  # they are the arrays' last axes, and not the first
    mask: Any  # None, or booleans with all of those axes; length 1 where they are not shared

    def index_in(self, ndim: int, axis: int) -> int:
        return axis + (ndim - len(self.axes) if self.trailing else 0)

    @property
    def shape(self) -> Shape:
        return tuple(axis.length if axis.shared else 1 for axis in self.axes)

    @property
    def split(self) -> Shape:
        """The axes that the job knows. To it, all others are channels."""
        masked = self.mask is not None and self.mask.size
        return tuple(
            i for i, axis in enumerate(self.axes) if axis.cut or (masked and self.shape[i] > 1)
        )

    @property
    def box(self) -> Box:
        return tuple(slice(0, axis.length) for axis in self.axes)

    def cut_axes(self, ndim: int) -> Shape:
        return tuple(self.index_in(ndim, i) for i, axis in enumerate(self.axes) if axis.cut)

    def count_items(self) -> int:
        return math.prod(self.shape) if self.mask is None else int(np.count_nonzero(self.mask))

    def with_halo(self, core: Box) -> Box:
        return tuple(
            slice(max(part.start - axis.halo, 0), min(part.stop + axis.halo, axis.length))
            for part, axis in zip(core, self.axes, strict=True)
        )

    def cutting(self, chosen: Sequence[int]) -> "Domain":
        """With cuts along those axes, as far as they could make a segment smaller."""
        useful = [i for i in chosen if (a := self.axes[i]).halo + a.align < a.length]
        longest = sorted(useful, key=lambda i: -self.axes[i].length)[:MOST_AXES]
        empty = 0 in self.shape
        axes = (replace(a, cut=i in longest and not empty) for i, a in enumerate(self.axes))
        return replace(self, axes=tuple(axes))


def within(inner: Sequence[slice], box: Box) -> Box:
    """As an index into the box."""
    pairs = zip(inner, box, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


NOWHERE = Domain((), False, None)  # of an array that is not cut


def _number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} takes one whole number for each axis, or None; not {value!r}")
    if (number := operator.index(value)) < least:
        raise ArgumentError(f"{name} holds {number}, and the least is {least}")
    return number


def _entries(value: Any, name: str, least: int) -> tuple[list[int | None], bool]:
    """Of a sequence, and whether it begins with `...`."""
    given = list(value)
    trailing = bool(given) and given[0] is ...
    return [None if n is None else _number(n, name, least) for n in given[trailing:]], trailing


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def read_mask(value: Any) -> Any:
    data = arrays.accept(value, "mask").data
    if data.dtype.kind not in "biuf" or not data.ndim:
        raise TypeError(f"mask has the dtype {data.dtype} and shape {data.shape}: give it booleans")
    return data if data.dtype == bool else (data != 0) & (data == data)  # NaN is outside


def _with_mask(halos: list[int | None], trailing: bool, mask: Any) -> tuple[list[int | None], Any]:
    """Gives both as many axes. The mask may lack those of None; any others are kept whole."""
    if mask.ndim == len(halos) - halos.count(None):
        return halos, np.expand_dims(mask, [i for i, halo in enumerate(halos) if halo is None])
    spare: list[int | None] = [None] * max(mask.ndim - len(halos), 0)
    return ((spare + halos)[-mask.ndim :] if trailing else (halos + spare)[: mask.ndim]), mask


def _read_align(align: Any, count: int) -> list[int]:
    if not _is_sequence(align):
        return [1 if align is None else _number(align, "align", 1)] * count
    entries, trailing = _entries(align, "align", 1)
    if len(entries) > count:
        raise ArgumentError(f"align has {len(entries)} entries, but only {count} axes can be cut")
    given, rest = [entry or 1 for entry in entries], [1] * (count - len(entries))
    return rest + given if trailing else given + rest


def _check_lengths(domain: Domain, inputs: Sequence[HostArray]) -> None:
    first = inputs[0]
    for array in inputs:
        for i, axis in enumerate(domain.axes):
            at = domain.index_in(array.data.ndim, i)
            if axis.shared and array.data.shape[at] != axis.length:
                raise ArgumentError(
                    f"{array.name} has the shape {array.data.shape}, but {first.name} has "
                    f"{first.data.shape}, and both are cut along axis {at}. To keep an axis whole, "
                    "give None for it in halo; to pass an array unsplit, wrap it in vramp.whole()."
                )


def _common_axes(inputs: Sequence[HostArray]) -> int:
    lengths = zip(*(array.data.shape for array in inputs), strict=False)
    agree = [len(set(each)) == 1 for each in lengths]
    return max([*agree, False].index(False), 1)


def read(inputs: Sequence[HostArray], halo: Any, mask: Any, align: Any) -> list[Domain]:
    """The ways to cut, each with more axes than the one before."""
    mask = None if mask is None else read_mask(mask)
    first, least = inputs[0], min(inputs, key=lambda array: array.data.ndim)
    halos: list[int | None]
    if _is_sequence(halo):
        halos, trailing = _entries(halo, "halo", 0)
    else:
        count = _common_axes(inputs) if halo is None else max(least.data.ndim, 1)
        count = count if mask is None else mask.ndim
        halos, trailing = [0 if halo is None else _number(halo, "halo", 0)] * count, False
    if mask is not None:
        given_shape = mask.shape
        halos, mask = _with_mask(halos, trailing, mask)
    if least.data.ndim < len(halos):
        wanted = "mask has" if mask is not None else "halo names"
        raise ArgumentError(
            f"{least.name} has the shape {least.data.shape}, but {wanted} {len(halos)} axes. "
            "To pass an array unsplit, wrap it in vramp.whole()."
        )
    lengths = first.data.shape[first.data.ndim - len(halos) if trailing else 0 :]
    axes = []
    for i, (reach, step) in enumerate(zip(halos, _read_align(align, len(halos)), strict=True)):
        shared = reach is not None or (mask is not None and mask.shape[i] != 1)
        step = min(step, max(lengths[i], 1))
        rounded = -(-min(reach or 0, lengths[i]) // step) * step
        axes.append(Axis(lengths[i], shared, rounded, step))
    domain = Domain(tuple(axes), trailing, mask)
    if mask is not None and mask.shape != domain.shape:
        raise ArgumentError(
            f"mask has the shape {given_shape}, but {first.name} has {first.data.shape}. The "
            "mask's axes are the arrays' first, or with halo=(..., ) their last."
        )
    _check_lengths(domain, inputs)
    allowed = [i for i, reach in enumerate(halos) if reach is not None]
    choices = [allowed]
    if mask is None and halo is None:
        choices = [allowed[: count + 1] for count in allowed]
    elif mask is None and not _is_sequence(halo):
        choices.insert(0, [i for i in allowed if lengths[i] > _SHORT] or allowed)
    ways = list({way.split: way for way in map(domain.cutting, choices)}.values())
    if len(ways[0].split) > MOST_AXES:
        raise ArgumentError(
            f"mask has the shape {given_shape}: at most {MOST_AXES} axes may be longer than 1"
        )
    return ways


@dataclass(frozen=True)
class Layout:
    """Where the job's axes are in one array."""

    shape: Shape
    dtype: DType
    axes: dict[int, int]  # for each split axis of the domain, the array's
    memory: Shape  # all of the array's axes, slowest first

    def index(self, box: Box) -> Box:
        parts = {at: box[axis] for axis, at in self.axes.items()}
        return tuple(parts.get(at, slice(0, length)) for at, length in enumerate(self.shape))

    def shape_in(self, box: Box) -> Shape:
        return tuple(part.stop - part.start for part in self.index(box))

    @property
    def channels(self) -> int:
        return math.prod(n for at, n in enumerate(self.shape) if at not in self.axes.values())

    def following(self, order: Shape) -> "Layout":
        """With the job's axes in that order in memory, and the others where they are."""
        split = iter(self.axes[axis] for axis in order)
        memory = (next(split) if at in self.axes.values() else at for at in self.memory)
        return replace(self, memory=tuple(memory))

    def travel(self, order: Shape, *, planar: bool = True) -> tuple[Shape, int]:
        """The array's axes as they lie in a job whose own have `order`, and its planes."""
        split = [self.axes[axis] for axis in order]
        last = max(map(self.memory.index, split), default=0)
        outer = [at for at in self.memory[:last] if at not in split]
        if not planar or math.prod(self.shape[at] for at in outer) > _MOST_PLANES:
            outer = []
        inner = [at for at in self.memory if at not in split and at not in outer]
        return (*outer, *split, *inner), math.prod(self.shape[at] for at in outer)


def layout_of(array: HostArray, domain: Domain) -> Layout:
    data = array.data
    axes = {axis: domain.index_in(data.ndim, axis) for axis in domain.split}
    return Layout(data.shape, array.dtype, axes, arrays.memory_order(data.shape, data.strides))
