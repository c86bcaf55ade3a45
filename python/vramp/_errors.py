"""The exceptions. Each carries the library's message."""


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


class InstallError(Error):
    """A framework cannot be put on the pool. It is left as it was."""

    __module__ = "vramp"
