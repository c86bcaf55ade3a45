"""The exceptions, each with the library's message; and warnings."""

import sys
import traceback
import warnings


def warn(message: str) -> None:
    """At the line that has called vramp."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    inside = [name.partition(".")[0] in ("vramp", "contextlib") for name in modules]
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
