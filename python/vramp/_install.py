"""The order of every framework's `install`, so that a refusal leaves its allocator as it was."""

import threading
from collections.abc import Callable

from vramp import _pool
from vramp._sizes import Size

# Replaces the framework's allocator.
Switch = Callable[[], _pool.Framework]

_lock = threading.Lock()


def install(
    name: str, prepare: Callable[[], Switch], limit: Size | None, spill: Size | None
) -> None:
    """`prepare` makes its checks and changes nothing. A second install only sets the options."""
    with _lock:
        switch = None if name in _pool.frameworks else prepare()
        _pool.configure(limit=limit, spill=spill)
        if switch:
            _pool.frameworks[name] = switch()
