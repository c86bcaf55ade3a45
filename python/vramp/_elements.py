"""Facts about strided arrays that jobs and managed arrays both need."""

from collections.abc import Sequence
from typing import Any


def are_plain(dtype: Any) -> bool:
    """Whether the elements of a NumPy dtype are nothing but their bytes."""
    return not (dtype.hasobject or dtype.kind == "T" or not dtype.itemsize)


def bounds(
    start: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> tuple[int, int]:
    """Where the bytes begin and end, if the first element is at `start`."""
    if 0 in shape:
        return start, start
    reaches = [stride * (length - 1) for stride, length in zip(strides, shape, strict=True)]
    back, on = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
    return start + back, start + on + itemsize
