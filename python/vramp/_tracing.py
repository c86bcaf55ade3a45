"""Traces, and the labels on their rows."""

import ctypes
import functools
import inspect
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from vramp import _pool
from vramp._errors import ArgumentError
from vramp._library import TRACE_PER_PROCESS, TRACE_RMM_COLUMNS, lib

_PATH_MAX = 4096
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Trace:
    """A trace being written to `path`. It ends with `stop`, its `with` block, or the process."""

    def __init__(self, pool: _pool.Pool, pattern: bytes, flags: int) -> None:
        if b"\0" in pattern:
            raise ArgumentError("the path holds a null character")
        lib.vramp_trace_start(pool.handle, pattern, flags)
        path = ctypes.create_string_buffer(_PATH_MAX)
        lib.vramp_trace_path(pool.handle, path, _PATH_MAX)
        self.path = Path(os.fsdecode(path.value)).absolute()
        self._pool = pool
        _running[pool] = self

    def stop(self) -> None:
        """Raises FileError if a row was lost. A second call does nothing."""
        if _running.get(self._pool) is self:
            _stop(self._pool)

    def __enter__(self) -> "Trace":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


_running: dict[_pool.Pool, Trace] = {}
os.register_at_fork(after_in_child=_running.clear)


def _stop(pool: _pool.Pool) -> None:
    _running.pop(pool, None)
    lib.vramp_trace_stop(pool.handle)


def stop_trace(device: _pool.Device = None) -> None:
    """Ends the device's trace, if it has one; also one that VRAMP_TRACE began."""
    _stop(_pool.of(device))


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
        self.open: list[Tag] = []  # in the order of entry


_labels = _Labels()


def _show_innermost() -> None:
    label = _labels.open[-1].label if _labels.open else None
    lib.vramp_trace_tag_thread(label)
    # PyTorch runs the backward pass on threads of its own.
    if threading.current_thread() is threading.main_thread():
        lib.vramp_shared_tag(label)


class Tag:
    """What `tag` gives. It may be entered again, and on several threads."""

    def __init__(self, label: bytes) -> None:
        self.label = label

    def __enter__(self) -> None:
        _labels.open.append(self)
        _show_innermost()

    def __exit__(self, *_: object) -> None:
        # Generators and coroutines leave in any order, and perhaps on another thread.
        places = [place for place, each in enumerate(_labels.open) if each is self]
        if places:
            del _labels.open[places[-1]]
        _show_innermost()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        lazy = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(check(function) for check in lazy):
            raise TypeError("such a function runs after it returns: use `with vramp.tag` inside it")

        @functools.wraps(function)
        def tagged(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        return tagged


def tag(name: str) -> Tag:
    """Labels the rows of traces, as a `with` block or a decorator. The innermost label counts.

    The main thread's label also goes to threads that have none.
    """
    if not isinstance(name, str):
        raise TypeError(f'a tag is text, as in vramp.tag("forward"), not {name!r}')
    return Tag(name.replace("\0", " ").encode(errors="replace"))
