"""A function with its arguments, on a domain and a device."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vramp._map import domain
from vramp._map.arrays import HostArray
from vramp._map.call import Result, Site
from vramp._map.domain import Box, Domain
from vramp._map.results import Nest
from vramp._map.segment import Segment, Visit, Window

_OF_ARRAYS = re.compile(r"\bshapes?\b|\b[Ss]izes? |dimension|channels|Tensor|ndarray")


class Task:
    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Sequence[Any],  # a HostArray is cut; anything else is passed as it is
        guards: Sequence[Callable[[], None]],  # raise if one of the latter has been changed
        where: Domain,
        site: Site,
        room: int,
        window: Window | None,  # None if the function wants no segment
    ) -> None:
        self._fn, self._arguments, self._window = fn, arguments, window
        self._guards = guards
        self.domain, self.site, self.room = where, site, room
        # The arguments that are cut, and then the mask if the function is to see it.
        self.inputs = [each for each in arguments if isinstance(each, HostArray)]
        if window and where.mask is not None:
            self.inputs.append(HostArray("mask", where.mask, np.dtype(bool), None))
        self.layouts = [domain.layout_of(array, where) for array in self.inputs]
        # The job's axes lie as the largest array's do, so that its rows are copied whole.
        largest = max(self.layouts, key=lambda each: each.channels * each.dtype.itemsize)
        self.order = tuple(sorted(where.split, key=lambda a: largest.memory.index(largest.axes[a])))

    @property
    def cut_axes(self) -> tuple[int, ...]:
        return self.domain.cut_axes(self.inputs[0].data.ndim)

    def parts(self, box: Box) -> list[Any]:
        pairs = zip(self.inputs, self.layouts, strict=True)
        return [array.data[layout.index(box)] for array, layout in pairs]

    def bytes_in(self, box: Box) -> int:
        return sum(math.prod(each.shape_in(box)) * each.dtype.itemsize for each in self.layouts)

    def _annotate(self, error: Exception, given: Sequence[Any]) -> None:
        """A library's complaint of a shape or type makes no sense without what it was given."""
        is_usual = type(error) in (ValueError, TypeError, RuntimeError, IndexError)
        if is_usual and hasattr(error, "add_note") and _OF_ARRAYS.search(str(error)):
            pairs = zip(self._arguments, given, strict=True)
            shapes = [f"{a.name} as {tuple(b.shape)}" for a, b in pairs if isinstance(a, HostArray)]
            error.add_note(
                f"vramp gave the function {', '.join(shapes)}, cut along the axes {self.cut_axes}, "
                f'with backend="{self.site.backend.name}". See halo=, align= and vramp.whole().'
            )

    def call(self, loaded: list[Any], visit: Visit) -> tuple[Nest, list[Result]]:
        """`loaded` has the segment of each of the inputs."""
        parts = iter(loaded)
        given = [next(parts) if isinstance(a, HostArray) else a for a in self._arguments]
        more = {}
        if self._window:
            mask = next(parts, None)
            more["segment"] = Segment(self.site.backend, self.domain, self._window, visit, mask)
        try:
            returned = self._fn(*given, **more)
        except Exception as error:
            self._annotate(error, given)
            raise
        for guard in self._guards:
            guard()
        return self.site.receive(returned)
