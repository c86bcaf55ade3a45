"""Graph arenas, for frameworks whose captures Python code can see."""

import contextlib
from ctypes import c_void_p

from vramp import _pool
from vramp._errors import CaptureError
from vramp._library import PoolStats, lib


class Capture:
    """Make it just before a stream's capture begins, and keep it as long as the graph."""

    _arena: c_void_p | None = None

    def __init__(self, pool: _pool.Pool, handle: int) -> None:
        # In a capture the quarantine cannot end, and deleted graphs' memory would be out of reach.
        now = PoolStats()
        lib.vramp_pool_query(pool.handle, now)
        if now.quarantined_bytes:
            with contextlib.suppress(CaptureError):
                lib.vramp_pool_synchronize(pool.handle)
        self._origin = pool.stream(handle)
        self._destroy = lib.vramp_graph_arena_destroy  # globals are gone when the interpreter exits
        self._arena = c_void_p()
        lib.vramp_graph_arena_create(pool.handle, self._arena)
        lib.vramp_capture_begin(self._arena, self._origin.wrapper)

    def end(self) -> None:
        lib.vramp_capture_end(self._arena)

    def __del__(self) -> None:
        if self._arena:
            self._destroy(self._arena)
