"""The exceptions, each with the library's message; and warnings and tracebacks."""

import contextlib
import sys
import traceback
import warnings
from types import FrameType


def _is_ours(frame: FrameType, others: tuple[str, ...]) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("vramp", *others)


def clear_frames(error: BaseException, *others: str) -> None:
    """Drops the variables of vramp's finished frames, and those packages'. A notebook keeps its
    last traceback, and would keep their buffers and leases with it. A frame keeps its closure all
    the same, so the way to the user's function has none."""
    for each in filter(None, (error, error.__cause__)):
        for start, _ in traceback.walk_tb(each.__traceback__):
            for frame, _ in list(traceback.walk_stack(start)):
                with contextlib.suppress(RuntimeError):  # it is still running
                    if _is_ours(frame, others):
                        frame.clear()


def warn(message: str) -> None:
    """At the line that has called vramp."""
    inside = [_is_ours(f, ("contextlib",)) for f, _ in traceback.walk_stack(sys._getframe())]
    warnings.warn(message, stacklevel=[*inside, False].index(False) + 1)


class Error(RuntimeError):
    """The base of all that vramp raises."""

    __module__ = "vramp"


class OutOfMemoryError(Error, MemoryError):
    """The limit, the device or the host has no room for a request."""

    __module__ = "vramp"


class ArgumentError(Error, ValueError):
    """A bad argument or environment variable."""

    __module__ = "vramp"


class FileError(OSError, Error):
    """A trace could not be written."""

    __module__ = "vramp"


class CaptureError(Error):
    """Not possible while a CUDA graph is being captured."""

    __module__ = "vramp"


class BusyError(Error):
    """A managed array is in use on the other side, and waiting has not helped or could not."""

    __module__ = "vramp"


class InstallError(Error):
    """A framework is missing, or cannot be put on the pool. It is left as it was."""

    __module__ = "vramp"
