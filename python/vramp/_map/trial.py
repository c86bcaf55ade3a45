"""The first calls, on a few items. They tell what the function returns, and so what the job is."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from vramp._errors import ArgumentError, OutOfMemoryError
from vramp._map import arrays, results, structs
from vramp._map.call import Result, check_alike
from vramp._map.domain import MOST_AXES, Box, Domain, Layout
from vramp._map.results import Nest, Total
from vramp._map.segment import Visit
from vramp._map.task import Task

# The cells of its core along each axis, best all different so that axes can be told apart; and how
# many times its arrays must fit in the memory, since nothing is known yet of what else it needs.
_FIRST_SAMPLES = (((5, 7, 11, 13), 1024), ((2, 3, 4, 5), 256), ((2, 2, 2, 2), 32))

T = TypeVar("T")


@dataclass(frozen=True)
class Outline:
    """What the function would return for the whole arrays."""

    nest: Nest
    layouts: list[Layout]
    totals: list[type[Total] | None]
    most_item_bytes: float = 0  # the sample's peak, as if it all grew with the items

    @property
    def names(self) -> list[str]:
        return self.nest.names("result")

    def fitted(self, task: Task) -> "Outline":
        """For another block of the same work."""
        domain, layouts = task.domain, []
        for layout in self.layouts:
            axes = {axis: layout.axes[axis] for axis in domain.split}
            layouts.append(replace(layout, shape=layout.shape_in(domain.box), axes=axes))
        return replace(self, layouts=layouts)


def middle_of(domain: Domain) -> list[int]:
    """An item near the middle."""
    mask, middle = domain.mask, [length // 2 for length in domain.shape]
    if mask is None or not mask.size or mask[tuple(middle)]:
        return middle
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim))))
        middle[axis] = int(used[len(used) // 2]) if len(used) else middle[axis]
        mask = mask[middle[axis]]
    return middle


def sample(domain: Domain, middle: Sequence[int], cells: Sequence[int]) -> Visit:
    core, counts = list(domain.box), iter(cells)
    for i, axis in enumerate(domain.axes):
        if axis.cut:
            count, most = next(counts), -(-axis.length // axis.align)
            first = max(min(middle[i] // axis.align - count // 2, most - count), 0)
            core[i] = slice(first * axis.align, min((first + count) * axis.align, axis.length))
    return Visit(domain.with_halo(tuple(core)), tuple(core))


def _work(task: Task, visit: Visit, look: Callable[..., T], parts: Any, seen: list[T]) -> None:
    loaded = map(task.site.upload, parts, task.layouts, [visit.box] * len(parts))
    seen.append(look(*task.call(list(loaded), visit)))


def call(
    task: Task,
    visit: Visit,
    look: Callable[[Nest, list[Result]], T],
    parts: Any = None,
) -> T:
    """Only `look` sees the results, so that they are freed while memory is being counted."""
    seen: list[T] = []
    work = functools.partial(_work, task, visit, look, parts or task.parts(visit.box), seen)
    if reason := task.site.attempt(work, structs.OwnMemory()):
        raise OutOfMemoryError(
            f"the job does not fit on {task.site.pool.name}: its smallest segment, of "
            f"{task.bytes_in(visit.box)} bytes in arrays, ran out of memory; {reason}"
        ) from task.site.shortage
    return seen[0]


def _measured_call(task: Task, visit: Visit) -> Outline:
    found = call(task, visit, _describe)
    items = math.prod(extents(task.domain, visit.box))
    return replace(found, most_item_bytes=task.site.last_peak / items)


def extents(domain: Domain, box: Box) -> tuple[int, ...]:
    return tuple(box[axis].stop - box[axis].start for axis in domain.split)


def _describe(nest: Nest, found: list[Result]) -> Outline:
    """With the shapes of this sample, and no axes yet."""
    orders = (arrays.memory_order(r.shape, r.owner.strides(r.array)) for r in found)
    layouts = [Layout(r.shape, r.dtype, {}, o) for r, o in zip(found, orders, strict=True)]
    return Outline(nest, layouts, [result.total for result in found])


def _first_call(task: Task, middle: Sequence[int]) -> tuple[Visit, Outline]:
    def too_large(visit: Visit, share: int) -> bool:
        return task.bytes_in(visit.box) > task.room // share

    least = sample(task.domain, middle, [1] * MOST_AXES)
    if too_large(least, 1):
        raise OutOfMemoryError(
            f"the job does not fit on {task.site.pool.name}: its smallest segment needs "
            f"{task.bytes_in(least.box)} bytes for its arrays alone, and the budget is "
            f"{task.room} bytes"
        )
    for cells, share in _FIRST_SAMPLES:
        visit = sample(task.domain, middle, cells)
        if not too_large(visit, share) and visit.box != least.box:
            try:
                return visit, _measured_call(task, visit)
            except OutOfMemoryError as error:
                if error.__cause__ is not task.site.shortage:
                    raise
                break
    return least, _measured_call(task, least)


def _other_than(domain: Domain, visit: Visit) -> Visit:
    """A sample with another length along each axis that is cut."""
    core = list(domain.box)
    for i, axis in enumerate(domain.axes):
        if axis.cut:
            is_least = visit.box[i].stop - visit.box[i].start == axis.align + axis.halo
            core[i] = slice(0, min(axis.align * (1 + is_least), axis.length))
    return Visit(domain.with_halo(tuple(core)), tuple(core))


def _refuse(task: Task, visit: Visit, name: str, shape: Sequence[int]) -> ArgumentError:
    given = task.layouts[0]
    return ArgumentError(
        f"{name} has the shape {tuple(shape)}, for a sample of {task.inputs[0].name} of the shape "
        f"{given.shape_in(visit.box)}. It must keep the lengths of the axes that are cut, here "
        f"{tuple(given.axes.values())}, in their order. To keep an axis whole, give None for it "
        "in halo."
    )


def outline(task: Task) -> Outline:
    domain = task.domain
    visit, first = _first_call(task, middle_of(domain))
    lengths = extents(domain, visit.box)
    choices = [list(results.placements(layout.shape, lengths)) for layout in first.layouts]
    if any(len(each) > 1 for each in choices) and all(choices):
        other = _other_than(domain, visit)

        def narrow(nest: Nest, found: list[Result]) -> None:
            check_alike(nest, found, first.nest, first.totals)
            for each, result in zip(choices, found, strict=True):
                still = set(results.placements(result.shape, extents(domain, other.box)))
                each[:] = [axes for axes in each if axes in still]

        call(task, other, narrow)
    layouts = []
    for name, layout, each in zip(first.names, first.layouts, choices, strict=True):
        if not each:
            raise _refuse(task, visit, name, layout.shape)
        usual = tuple(domain.index_in(len(layout.shape), axis) for axis in domain.split)
        if len(each) > 1 and usual not in each:
            raise ArgumentError(
                f"{name} has the shape {layout.shape} for a sample, in which the mask's axes could "
                f"be {each[0]} or {each[1]}. Put new axes on the side where the mask has none."
            )
        axes = dict(zip(domain.split, usual if usual in each else each[0], strict=True))
        placed = replace(layout, axes=axes).following(task.order)  # the device transposes faster
        layouts.append(replace(placed, shape=placed.shape_in(domain.box)))
    return replace(first, layouts=layouts)
