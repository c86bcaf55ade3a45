"""A task as a C job: its description, and the callback for a segment."""

import functools
import math
from collections.abc import Callable, Sequence
from ctypes import c_size_t, c_ssize_t, pointer
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vramp._errors import ArgumentError
from vramp._map import arrays, structs
from vramp._map.arrays import HostArray, Shape
from vramp._map.call import Result, check_alike
from vramp._map.domain import Box, Layout
from vramp._map.job import Callbacks, Job
from vramp._map.segment import Visit
from vramp._map.task import Task
from vramp._map.trial import Outline

# A call of a framework's function takes milliseconds, in which this much could be copied.
CALL_BYTES = 64 << 20


@dataclass(frozen=True, eq=False)
class _Field:
    """One of the job's arrays."""

    index: int | None  # None if it has no bytes, and the job does not know it
    role: int
    layout: Layout
    travel: Shape

    def address(self, pointers: Any) -> int:
        return 0 if self.index is None else int(pointers[self.index])


def _probe_items(items: int, rounds: int, item_bytes: int, *, on_gpu: bool) -> int:
    """A hundredth of the work, or in a small job enough to see past an allocator's rounding. A GPU
    takes hardly longer for that than for one item."""
    enough = min((4 << 20) // max(item_bytes, 1), items if on_gpu else items // 32)
    return max(min(items * rounds // 100, items), enough, min(items // 8, 64), 2)


class Run:
    def __init__(
        self, task: Task, found: Outline, targets: Sequence[HostArray | None], state_count: int
    ) -> None:
        self._task, self._found, self._targets = task, found, targets
        self._order = task.order
        self.begun = False  # a segment has been done
        self._described: list[structs.Array] = []
        self._totals = np.array([total.of_nothing for total in found.totals if total])
        self._inputs, self._results = self._add_fields(state_count)

    def _add_fields(self, state_count: int) -> tuple[list[_Field], list[_Field]]:
        task, inputs = self._task, []
        written: dict[int, _Field] = {}
        for k, (array, layout) in enumerate(zip(task.inputs, task.layouts, strict=True)):
            same = (
                i
                for i, t in enumerate(self._targets)
                if t and t.data.size and arrays.are_same(t, array)
            )
            i = k if k < state_count else next(same, None)
            if i is None:
                inputs.append(self._add(structs.INPUT, array, layout))
            else:
                state = self._targets[i] or array
                written[i] = self._add(structs.STATE, state, replace(layout, dtype=state.dtype))
                inputs.append(written[i])
        totals = (self._totals[k : k + 1] for k in range(len(self._totals)))
        for i, (layout, total) in enumerate(
            zip(self._found.layouts, self._found.totals, strict=True)
        ):
            if total:
                place = HostArray(self._found.names[i], next(totals), layout.dtype, None)
                written[i] = self._add(total.role, place, layout)
            elif i not in written and (target := self._targets[i]):
                written[i] = self._add(structs.OUTPUT, target, replace(layout, dtype=target.dtype))
        return inputs, [written[i] for i in range(len(written))]

    def _add(self, role: int, array: HostArray, layout: Layout) -> _Field:
        is_total = role >= structs.SUM
        lying = layout
        if not is_total:
            lying = replace(
                layout, memory=arrays.memory_order(array.data.shape, array.data.strides)
            )
        travel, planes = lying.travel(self._order, planar=not is_total)
        if not math.prod(layout.shape):
            return _Field(None, role, layout, travel)
        described = structs.Array(
            role=role,
            data=arrays.address_of(array.data),
            element_bytes=layout.dtype.itemsize,
            channels=layout.channels,
            flags=structs.ARRAY_OVERWRITTEN | (structs.ARRAY_ONE_TOTAL if is_total else 0),
            name=array.name.encode(errors="replace"),
        )
        if not is_total:
            view = array.data.transpose(travel)
            described.planes, described.rank = planes, view.ndim
            described.shape = (c_size_t * view.ndim)(*view.shape)
            described.strides = (c_ssize_t * view.ndim)(*view.strides)
        self._described.append(described)
        return _Field(len(self._described) - 1, role, layout, travel)

    @property
    def totals(self) -> tuple[float, ...]:
        return tuple(self._totals.tolist())

    @property
    def returned(self) -> Any:
        totals = iter(self.totals)
        return self._found.nest.fill([t.original if t else next(totals) for t in self._targets])

    def create(
        self,
        limit: int,
        rounds: int,
        until: Callable[..., object] | None,
        progress: Callable[[int, int], None] | None,
        *,
        hasty: bool,
    ) -> Job:
        """If `hasty`, a job that fits the device many times over is not probed."""
        domain, site = self._task.domain, self._task.site
        axes = [domain.axes[axis] for axis in self._order]
        items, mask = math.prod(axis.length for axis in axes), None
        if domain.mask is not None and domain.mask.size:
            rest = [axis for axis in range(len(domain.axes)) if axis not in self._order]
            mask = np.ascontiguousarray(domain.mask.transpose(*self._order, *rest))
            items = domain.count_items()
        item_bytes = sum(array.element_bytes * array.channels for array in self._described)
        # A cache strands bytes, which matters once the card itself is the limit.
        on_gpu = site.backend.ordinal is not None
        wary = on_gpu and not limit and not site.backend.replaced
        options = structs.Options(
            dimensions=max(len(axes), 1),
            shape=structs.Axes(*([axis.length for axis in axes] or [1])),
            mask=None if mask is None else arrays.address_of(mask),
            halo=structs.Axes(*(axis.halo for axis in axes)),
            align=structs.Axes(*(axis.align for axis in axes)),
            uncut_axes=sum(1 << i for i, axis in enumerate(axes) if not axis.cut),
            arrays=(structs.Array * len(self._described))(*self._described),
            array_count=len(self._described),
            rounds=rounds,
            limit_bytes=limit,
            safety=0.9 if wary else 1.0,
            flags=structs.JOB_FEW_SHAPES | (structs.JOB_NO_SAMPLING if site.is_counted else 0),
            probe_items=_probe_items(items, rounds, item_bytes, on_gpu=on_gpu),
            call_bytes=CALL_BYTES,
        )
        # Probes of a function that takes long on any data would cost many times the work itself.
        most = item_bytes + self._found.most_item_bytes
        if (
            hasty
            and site.is_counted
            and 8 * most * math.prod(options.shape[: len(axes)]) < self._task.room
        ):
            options.cost = pointer(structs.Model(item_bytes=self._found.most_item_bytes))
        enough = functools.partial(self._is_enough, until) if until else None
        callbacks = Callbacks(self._segment, site.release_caches, progress, enough, site.settle)
        return Job(site.pool, options, callbacks, (self, mask))

    def _is_enough(self, until: Callable[..., object]) -> bool:
        return bool(until(*self.totals))

    def _box(self, origin: Any, extent: Any) -> Box:
        box = list(self._task.domain.box)
        for i, axis in enumerate(self._order):
            box[axis] = slice(origin[i], origin[i] + extent[i])
        return tuple(box)

    def _segment(self, segment: structs.Segment) -> str | None:
        site = self._task.site
        site.follow(segment.stream)
        reason = site.attempt(functools.partial(self._compute, segment), segment.own.contents)
        site.lead(segment.stream)
        self.begun |= not reason and not segment.probe
        return reason

    def _compute(self, segment: structs.Segment) -> None:
        site, box = self._task.site, self._box(segment.origin, segment.extent)
        core = self._box(segment.core_origin, segment.core_extent)
        totals = self.totals if segment.round else None
        visit = Visit(box, core, segment.round, bool(segment.probe), totals)
        nest, found = self._task.call(
            [site.load(f.address(segment.arrays), f.layout, box, f.travel) for f in self._inputs],
            visit,
        )
        check_alike(nest, found, self._found.nest, self._found.totals)
        for result, field, layout in zip(found, self._results, self._found.layouts, strict=True):
            self._check(result, layout, box)
            pointers = segment.next if field.role == structs.STATE else segment.arrays
            swap = not arrays.same_dtype(result.dtype, field.layout.dtype)
            site.store(result, field.address(pointers), field.travel, swap=swap)

    def _check(self, result: Result, layout: Layout, box: Box) -> None:
        if result.shape != layout.shape_in(box):
            first, squeezed = self._task.inputs[0].name, len(result.shape) < len(layout.shape)
            advice = (
                "A segment may have a length of 1, so do not squeeze all axes."
                if squeezed
                else "If the function pools or strides, give align=."
            )
            raise ArgumentError(
                f"{result.name} has the shape {result.shape}, for a segment of {first} of the "
                f"shape {self._task.layouts[0].shape_in(box)}. Going by the first call, it should "
                f"be {layout.shape_in(box)}. {advice}"
            )
        if not arrays.same_but_for_order(result.dtype, layout.dtype):
            raise TypeError(
                f"{result.name} has the dtype {result.dtype}, but in the first call {layout.dtype}"
            )
