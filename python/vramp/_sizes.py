"""Sizes: a number of bytes, or text such as "512MiB", "1.5G" or "80%"."""

import math
import operator
from ctypes import c_size_t
from typing import SupportsIndex

from vramp._errors import ArgumentError
from vramp._library import SIZE_MAX, lib

Size = SupportsIndex | float | str


def _count(size: SupportsIndex | float, name: str) -> int:
    if isinstance(size, float):
        if 0 < size <= 1:
            raise ArgumentError(f'{name}: for a share of the device, write "{size * 100:g}%"')
        if not math.isfinite(size):
            raise ArgumentError(f"{name}: {size} is not a size")
        size = int(size)
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f'{name} is a number of bytes, or text such as "4GiB", not {size!r}')
    count = operator.index(size)
    if not 0 <= count <= SIZE_MAX:
        why = "it is negative" if count < 0 else "it is too large"
        raise ArgumentError(f"{name}: {count} is not a size: {why}")
    return count


def c_text(text: str, name: str) -> bytes:
    if "\0" in text:
        raise ArgumentError(f"{name} holds a null character")
    return text.encode(errors="replace")


def size_text(count: int) -> str:
    return str(lib.vramp_size_format(count).text.decode())


def as_text(size: Size, name: str) -> bytes:
    """For the library to read once it knows the device."""
    return c_text(size if isinstance(size, str) else str(_count(size, name)), name)


def as_bytes(size: Size, name: str, whole: int) -> int:
    if not isinstance(size, str):
        return _count(size, name)
    count = c_size_t()
    try:
        lib.vramp_size_parse(c_text(size, name), whole, count)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    return count.value
