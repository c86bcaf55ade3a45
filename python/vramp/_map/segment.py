"""What a function is told of the segment that it has been given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vramp._map.arrays import Shape
from vramp._map.backends import Backend
from vramp._map.domain import Box, Domain


@dataclass(frozen=True)
class Window:
    """Places a job's arrays, which are one block with its halo, in the larger work."""

    origin: Shape
    core: Box  # in the block
    job_items: int


@dataclass(frozen=True)
class Visit:
    box: Box
    core: Box
    round: int = 0
    probe: bool = True
    totals: tuple[float, ...] | None = None


class Segment:
    """A function gets one if it has a parameter named `segment`.

    Its axes are those that `halo` or `mask` names. Its arrays are the backend's, and broadcast
    against an array that has just those axes.
    """

    box: tuple[Any, ...]  # where it lies in the whole arrays: whole[segment.box]
    core: tuple[Any, ...]  # the part of it whose results are kept: part[segment.core]
    origin: Shape
    shape: Shape
    job_items: int  # inside the mask, in all the work
    round: int  # from 0
    probe: bool  # its results will be dropped
    totals: tuple[float, ...] | None  # of the round before
    stream: Any  # the framework's current one; None on the host

    def __init__(
        self, backend: Backend, domain: Domain, window: Window, visit: Visit, mask: Any
    ) -> None:
        self._backend, self._mask = backend, mask
        self._shared = [axis.shared for axis in domain.axes]
        self.shape = tuple(part.stop - part.start for part in visit.box)
        self.origin = tuple(a + b.start for a, b in zip(window.origin, visit.box, strict=True))
        box = [slice(a, a + n) for a, n in zip(self.origin, self.shape, strict=True)]
        core = map(_within, visit.box, visit.core, window.core)
        self.box, self.core = (self._index(list(parts), domain.trailing) for parts in (box, core))
        self.job_items = window.job_items
        self.round, self.probe, self.totals = visit.round, visit.probe, visit.totals
        self.stream = backend.stream()

    def _index(self, parts: list[slice], trailing: bool) -> tuple[Any, ...]:
        kept = (p if shared else slice(None) for p, shared in zip(parts, self._shared, strict=True))
        return (..., *kept) if trailing else tuple(kept)

    def _filled(self, value: bool) -> Any:
        shape = (n if shared else 1 for n, shared in zip(self.shape, self._shared, strict=True))
        array = self._backend.empty(tuple(shape), np.dtype(bool))
        array[...] = value
        return array

    @cached_property
    def coordinates(self) -> tuple[Any, ...]:
        """Each axis's indices in the whole arrays, shaped as by numpy.ogrid."""
        count = len(self.shape)
        return tuple(
            self._backend.arange(start, start + n).reshape(
                [n if a == i else 1 for a in range(count)]
            )
            for i, (start, n) in enumerate(zip(self.origin, self.shape, strict=True))
        )

    @cached_property
    def mask(self) -> Any:
        """True inside the mask, halo included."""
        return self._filled(True) if self._mask is None else self._mask

    @cached_property
    def core_mask(self) -> Any:
        """True for the items whose results are kept. Each item is so in one segment of a round."""
        array = self._filled(False)
        array[self.core] = True if self._mask is None else self._mask[self.core]
        return array

    def __repr__(self) -> str:
        return f"<vramp.Segment of shape {self.shape} at {self.origin}>"


def _within(box: slice, core: slice, kept: slice) -> slice:
    start = min(max(core.start, kept.start), box.stop)
    return slice(start - box.start, max(min(core.stop, kept.stop), start) - box.start)
