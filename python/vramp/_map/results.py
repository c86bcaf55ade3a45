"""What a function returns: arrays and totals, alone or in a tuple, list or dict."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from vramp._map import structs
from vramp._map.arrays import Shape


@dataclass(frozen=True, eq=False)
class Total:
    """Returned in place of an array, it becomes one float over all of `terms` in all segments.

    Terms in halos and outside the mask are left out. The result does not depend on the split.
    """

    terms: Any
    role: ClassVar[int]
    of_nothing: ClassVar[float]


class Sum(Total):
    """The sum of all terms, exact until it is rounded once."""

    role, of_nothing = structs.SUM, 0.0


class Min(Total):
    """The least of all terms."""

    role, of_nothing = structs.MIN, math.inf


class Max(Total):
    """The greatest of all terms."""

    role, of_nothing = structs.MAX, -math.inf


@dataclass(frozen=True)
class Nest:
    """How results are held."""

    kind: type | None  # None: one alone
    keys: tuple[Any, ...]

    def names(self, stem: str) -> list[str]:
        return [f"{stem}[{key!r}]" for key in self.keys] if self.kind else [stem]

    def fill(self, values: Sequence[Any]) -> Any:
        if self.kind is None:
            return values[0]
        if self.kind is dict:
            return dict(zip(self.keys, values, strict=True))
        return self.kind(*values) if hasattr(self.kind, "_fields") else self.kind(values)

    def __str__(self) -> str:
        if self.kind is dict:
            return f"a dict of {', '.join(map(repr, self.keys))}"
        return f"a {self.kind.__name__} of {len(self.keys)}" if self.kind else "one result"


def unnest(value: Any) -> tuple[Nest, list[Any]]:
    if isinstance(value, Mapping):
        return Nest(dict, tuple(value)), list(value.values())
    if not isinstance(value, tuple | list):
        return Nest(None, (0,)), [value]
    plain = list if isinstance(value, list) else tuple
    kind = type(value) if hasattr(value, "_fields") or hasattr(value, "n_fields") else plain
    return Nest(kind, tuple(range(len(value)))), list(value)


def placements(shape: Shape, extents: Shape) -> Iterable[Shape]:
    """Each choice of axes, in their order, that has those lengths."""
    for axes in itertools.combinations(range(len(shape)), len(extents)):
        if all(shape[axis] == extent for axis, extent in zip(axes, extents, strict=True)):
            yield axes
