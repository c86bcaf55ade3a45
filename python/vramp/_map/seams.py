"""A look for seams before a job is split: a sample's core is computed with its halo, and again with
more around it. This finds a halo that was forgotten or is plainly too small; it proves nothing."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from vramp._errors import OutOfMemoryError
from vramp._map import trial
from vramp._map.call import Result
from vramp._map.domain import MOST_AXES, Box, Layout, within
from vramp._map.results import Nest, Sum
from vramp._map.segment import Visit
from vramp._map.task import Task

# The cells of the two cores. They begin an odd number apart, which puts pooling out of step, and
# their middles differ, which shows a flip.
_SAMPLES = ((4, 11), (2, 5))

# Of the largest value, by a number's bytes. Another shape may get another algorithm, and PyTorch's
# float32 may have been computed in less.
_TOLERANCES = {8: 1e-4, 4: 1e-3, 2: 1e-1}
_OF_TORCH = {**_TOLERANCES, 4: 2e-2}


def _core_values(task: Task, found: trial.Outline, visit: Visit, core: Box) -> list[Any]:
    def fetch(result: Result, layout: Layout) -> Any:
        if result.shape != layout.shape_in(visit.box):
            return None  # the run will say so
        if not isinstance(layout.dtype, np.dtype) and layout.dtype.is_floating_point:
            result = replace(result, total=Sum)  # which makes it float32
        values = task.site.download(result)[layout.index(within(core, visit.box))]
        if (mask := task.domain.mask) is None:
            return values
        lengths = [n if at in layout.axes.values() else 1 for at, n in enumerate(values.shape)]
        return values[np.broadcast_to(mask[core].reshape(lengths), values.shape)]

    def look(nest: Nest, each: list[Result]) -> list[Any]:
        return list(map(fetch, each, found.layouts)) if nest == found.nest else []

    return trial.call(task, visit, look)


def _differ(one: Any, other: Any, dtype: Any, tolerances: dict[int, float]) -> bool:
    if one is None or other is None or one.dtype.kind not in "biufc" or not one.size:
        return False
    if one.dtype.kind not in "fc":
        return bool(np.mean(one != other) > 0.1)  # a few labels may be flipped by rounding
    tolerance = tolerances.get(dtype.itemsize // (2 if one.dtype.kind == "c" else 1), 0.5)
    finite = np.isfinite(one) & np.isfinite(other)
    largest = abs(other[finite]).max(initial=0)
    return bool(abs(one[finite] - other[finite]).max(initial=0) > tolerance * largest)


def complaint(task: Task, found: trial.Outline) -> str | None:
    domain, middle = task.domain, trial.middle_of(task.domain)
    for cells in _SAMPLES:
        small, large = (trial.sample(domain, middle, [n] * MOST_AXES) for n in cells)
        if math.prod(trial.extents(domain, large.box)) * found.most_item_bytes < task.room:
            break
    else:
        return None
    try:
        values = [_core_values(task, found, visit, small.core) for visit in (small, large)]
    except OutOfMemoryError:
        return None
    tolerances = _OF_TORCH if task.site.backend.name == "torch" else _TOLERANCES
    with np.errstate(all="ignore"):
        for name, layout, one, other in zip(found.names, found.layouts, *values, strict=False):
            if _differ(one, other, layout.dtype, tolerances):
                return (
                    f"{name} depends on the split: in a sample, it changed when the function was "
                    "given more around the same items. Give a larger halo, None for an axis that "
                    "the function works along, or align= if it pools."
                )
    return None
