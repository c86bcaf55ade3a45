"""The `progress` argument."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from vramp._errors import warn

_QUIET_SECONDS = 1.0  # before a bar that nobody asked for


class _Bar:
    def __init__(self, bar: Any, delay: float = 0) -> None:
        self.bar = bar
        self._due = time.monotonic() + delay
        self._done = 0

    def __call__(self, done: int, total: int) -> None:
        if self.bar is None:
            if time.monotonic() < self._due:
                return
            from tqdm.auto import tqdm

            self.bar = tqdm(total=total, unit="item", unit_scale=True, desc="vramp")
        self.bar.total = total
        self.bar.update(done - self._done)
        self._done = done


def _is_bar(progress: object) -> bool:
    return hasattr(progress, "update") and hasattr(progress, "total")


def check(progress: object) -> None:
    if not (
        progress is None or isinstance(progress, bool) or _is_bar(progress) or callable(progress)
    ):
        raise TypeError(f"progress is True, False, a tqdm bar or a function, and not {progress!r}")


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())


@contextmanager
def shown(progress: Any) -> Iterator[Callable[[int, int], None] | None]:
    if progress is False or (progress is None and not _is_watched()):
        yield None
    elif progress is not None and progress is not True:
        yield _Bar(progress) if _is_bar(progress) else progress
    elif not importlib.util.find_spec("tqdm"):
        if progress:
            warn("progress=True shows nothing without tqdm: install it")
        yield None
    else:
        own = _Bar(None, 0 if progress else _QUIET_SECONDS)
        try:
            yield own
        finally:
            if own.bar is not None:
                own.bar.close()
