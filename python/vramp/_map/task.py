"""A function with its arguments, on a domain and a device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vramp._map import domain
from vramp._map.arrays import HostArray
from vramp._map.call import Result, Site
from vramp._map.domain import Box, Domain
from vramp._map.results import Nest
from vramp._map.segment import Segment, Visit, Window


class Task:
    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Sequence[Any],  # a HostArray is cut; anything else is passed as it is
        where: Domain,
        site: Site,
        room: int,
        window: Window | None,  # None if the function wants no segment
    ) -> None:
        self._fn, self._arguments, self._window = fn, arguments, window
        self.domain, self.site, self.room = where, site, room
        # The arguments that are cut, and then the mask if the function is to see it.
        self.inputs = [each for each in arguments if isinstance(each, HostArray)]
        if window and where.mask is not None:
            self.inputs.append(HostArray("mask", where.mask, np.dtype(bool), None))
        self.layouts = [domain.layout_of(array, where) for array in self.inputs]
        # The job's axes lie as the largest array's do, so that its rows are copied whole.
        largest = max(self.layouts, key=lambda each: each.channels * each.dtype.itemsize)
        self.order = tuple(sorted(where.split, key=lambda a: largest.memory.index(largest.axes[a])))

    def parts(self, box: Box) -> list[Any]:
        pairs = zip(self.inputs, self.layouts, strict=True)
        return [array.data[layout.index(box)] for array, layout in pairs]

    def bytes_in(self, box: Box) -> int:
        return sum(math.prod(each.shape_in(box)) * each.dtype.itemsize for each in self.layouts)

    def call(self, loaded: list[Any], visit: Visit) -> tuple[Nest, list[Result]]:
        """`loaded` has the segment of each of the inputs."""
        parts = iter(loaded)
        given = [next(parts) if isinstance(a, HostArray) else a for a in self._arguments]
        if self._window is None:
            return self.site.receive(self._fn(*given))
        segment = Segment(self.site.backend, self.domain, self._window, visit, next(parts, None))
        return self.site.receive(self._fn(*given, segment=segment))
