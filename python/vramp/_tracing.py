"""Traces, and the labels on their rows."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vramp import _pool
from vramp._errors import ArgumentError
from vramp._library import TRACE_PER_PROCESS, TRACE_RMM_COLUMNS, lib

_PATH_MAX = 4096


class Trace:
    """A trace being written to `path`. It ends with `stop`, its `with` block, or the process."""

    def __init__(self, pool: _pool.Pool, pattern: bytes, flags: int) -> None:
        if b"\0" in pattern:
            raise ArgumentError("the path holds a null character")
        lib.vramp_trace_start(pool.handle, pattern, flags)
        path = ctypes.create_string_buffer(_PATH_MAX)
        lib.vramp_trace_path(pool.handle, path, _PATH_MAX)
        self.path = Path(os.fsdecode(path.value)).absolute()
        self._pool: _pool.Pool | None = pool
        self._process = os.getpid()

    def stop(self) -> None:
        """Raises FileError if a row was lost. A second call does nothing."""
        pool, self._pool = self._pool, None
        if pool and self._process == os.getpid():
            lib.vramp_trace_stop(pool.handle)

    def __enter__(self) -> "Trace":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def trace(
    path: str | os.PathLike[str], *, device: _pool.Device = None, rmm_columns: bool = False
) -> Trace:
    """Starts a CSV file with a row for each allocation, free and failure, replacing any.

    Each rank of a job gets a file of its own, such as job.rank1.csv for job.csv.
    """
    flags = TRACE_PER_PROCESS | (TRACE_RMM_COLUMNS if rmm_columns else 0)
    return Trace(_pool.of(device), os.fsencode(os.path.expanduser(path)), flags)


class _Labels(threading.local):
    def __init__(self) -> None:
        # By `with` block, in the order of entry. Generators and coroutines leave in any order.
        self.open: dict[object, bytes] = {}


_labels = _Labels()


def _show_innermost() -> None:
    label = next(reversed(_labels.open.values()), None)
    lib.vramp_trace_tag_thread(label)
    # PyTorch runs the backward pass on threads of its own.
    if threading.current_thread() is threading.main_thread():
        lib.vramp_shared_tag(label)


@contextmanager
def tag(name: str) -> Iterator[None]:
    """Labels the rows of traces, as a `with` block or a decorator. The innermost label counts.

    The main thread's label also goes to threads that have none.
    """
    if not isinstance(name, str):
        raise TypeError(f"a tag is text, not {name!r}")
    key, labels = object(), _labels.open
    labels[key] = name.replace("\0", " ").encode(errors="replace")
    try:
        _show_innermost()
        yield
    finally:
        del labels[key]
        _show_innermost()
