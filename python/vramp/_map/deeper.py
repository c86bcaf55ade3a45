"""The ways to cut more axes, if nothing fits. With no halo, only the first axis is known to be safe
to cut, so samples are asked about the others. They can refute, but not prove."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from vramp._errors import OutOfMemoryError
from vramp._map import trial
from vramp._map.domain import Box, Domain, within
from vramp._map.segment import Visit
from vramp._map.task import Task

_CELLS = (64, 16, 3)  # along each later axis: the most that fit
_ROUNDINGS = 16  # by which two results may differ


def _noise(part: Any) -> Any:
    """A function of a row cannot be told from one of an item where the items are alike."""
    if part.dtype.kind not in "biufc" or not part.size:
        return part
    values = np.random.default_rng(0).random(part.shape)
    if part.dtype.kind in "fc":
        return values.astype(part.dtype)
    for axis in np.flatnonzero(np.array(part.shape) > 2):
        np.moveaxis(values, axis, 0)[0] = 1  # a cell whose mean is unlike the whole's
    # Integers may be indices, and one that is out of range ruins a CUDA context.
    low, high = int(part.min()), int(part.max())
    if low == high:
        low, high = sorted((low, 0 if low else 1))
    return np.where(values > 0.5, part.dtype.type(high), part.dtype.type(low)).astype(part.dtype)


def _close(one: Any, other: Any) -> bool:
    if one.shape != other.shape or one.dtype.kind not in "fc":
        return bool(np.array_equal(one, other))
    rounding = _ROUNDINGS * np.finfo(one.dtype).eps
    return bool(np.allclose(one, other, rtol=rounding, atol=0, equal_nan=True))


def _agree(task: Task, found: trial.Outline, box: Box, parts: list[Any]) -> bool:
    """Whether the first, middle and last cell along each axis give alone what they do together."""

    def compute(inner: Box) -> list[Any]:
        pairs = zip(parts, task.layouts, strict=True)
        cut = [part[layout.index(within(inner, box))] for part, layout in pairs]
        download = task.site.download
        return trial.call(task, Visit(inner, inner), lambda _, each: list(map(download, each)), cut)

    together = compute(box)
    for axis in filter(None, task.domain.split):
        starts = range(box[axis].start, box[axis].stop, task.domain.axes[axis].align)
        for start in (starts[0], starts[len(starts) // 2], starts[-1]):
            cell = slice(start, min(start + starts.step, starts.stop))
            inner = (*box[:axis], cell, *box[axis + 1 :])
            for layout, alone, full in zip(found.layouts, compute(inner), together, strict=True):
                if not _close(alone, full[layout.index(within(inner, box))]):
                    return False
    return True


def _acts_on_items(task: Task, found: trial.Outline) -> bool:
    domain = task.domain
    boxes = [
        trial.sample(domain, trial.middle_of(domain), [n if a else 1 for a in domain.split]).box
        for n in _CELLS
    ]
    box = next((box for box in boxes if task.bytes_in(box) < task.room // 32), boxes[-1])
    parts = task.parts(box)
    with np.errstate(all="ignore"):
        return all(_agree(task, found, box, each) for each in (parts, list(map(_noise, parts))))


def ways(
    domains: Sequence[Domain], task_on: Callable[[Domain], Task], *, guessed: bool
) -> Iterator[tuple[Task, trial.Outline]]:
    """Those that the function can take and, if they are `guessed`, samples do not refute."""
    for task in map(task_on, domains):
        try:
            found = trial.outline(task)
            if guessed and not _acts_on_items(task, found):
                return
        except OutOfMemoryError:
            continue
        except Exception:  # the function needs that axis whole
            return
        yield task, found
