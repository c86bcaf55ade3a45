"""The C library. ctypes lets go of the GIL in every call, and ties the wheel to no one Python."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

from vramp._errors import ArgumentError, CaptureError, Error, FileError, OutOfMemoryError

PACKAGE = Path(__file__).resolve().parent
PATH = PACKAGE / "lib" / "libvramp.so.0"

SIZE_MAX = c_size_t(-1).value
STREAM_BARE = 1
TRACE_RMM_COLUMNS = 1
TRACE_PER_PROCESS = 2
ERROR_ARGUMENT = 1
ERROR_CAPTURE = 9
ERROR_FILE = 11


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = [("struct_size", c_size_t)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class DeviceInfo(Sized):
    _fields_ = [
        ("name", ctypes.c_char * 16),
        ("model", ctypes.c_char * 112),
        *_each(c_int, "backend ordinal driver_version maps_chunks"),
        *_each(c_size_t, "total_bytes free_bytes held_bytes others_bytes limit_bytes"),
    ]


class PoolStats(Sized):
    _fields_ = [
        *_each(c_size_t, "limit_bytes live_bytes live_blocks held_bytes stranded_bytes idle_bytes"),
        *_each(c_size_t, "quarantined_bytes graph_bytes peak_live_bytes peak_held_bytes"),
        *_each(c_size_t, "chunks views view_mappings"),
        *_each(c_uint64, "allocations frees failures driver_calls stream_waits host_waits"),
        *_each(c_size_t, "spill_limit_bytes spilled_bytes spilled_idle_bytes peak_spilled_bytes"),
    ]


class PeakReport(Sized):
    _fields_ = _each(
        c_size_t, "start_live_bytes live_bytes peak_live_bytes peak_held_bytes peak_wanted_bytes"
    )


class SharedOptions(Sized):
    _fields_ = _each(c_char_p, "limit spill slack") + _each(ctypes.c_int64, "overlap")


try:
    lib = ctypes.CDLL(str(PATH))
except OSError as error:
    raise ImportError(
        f"vramp cannot load its C library: {error}. In a checkout, run `pip install .`, "
        "or `make` and put build/python on PYTHONPATH."
    ) from None


def failure(status: int) -> Error:
    """The exception for a call that has just failed on this thread."""
    message = lib.vramp_error_message().decode(errors="replace")
    if lib.vramp_status_is_out_of_memory(status):
        return OutOfMemoryError(message)
    if status == ERROR_FILE:
        return FileError(lib.vramp_error_driver_code(), message)
    return {ERROR_ARGUMENT: ArgumentError, ERROR_CAPTURE: CaptureError}.get(status, Error)(message)


def _check(status: int, *_: object) -> int:
    if status:
        raise failure(status)
    return status


_STATUS = object()
_OUT = POINTER(c_void_p)


def _declare(name: str, result: Any, *arguments: Any) -> None:
    function = getattr(lib, f"vramp_{name}")
    function.argtypes = arguments
    function.restype = c_int if result is _STATUS else result
    if result is _STATUS:
        function.errcheck = _check


_declare("version", c_char_p)
_declare("error_message", c_char_p)
_declare("error_driver_code", c_int)
_declare("status_is_out_of_memory", c_int, c_int)
_declare("size_parse", _STATUS, c_char_p, c_size_t, POINTER(c_size_t))
_declare("device_query", _STATUS, c_void_p, POINTER(DeviceInfo))
_declare("stream_wrap", _STATUS, c_void_p, c_void_p, c_uint, _OUT)
_declare("stream_close", None, c_void_p)
_declare("shared_pool", _STATUS, c_char_p, _OUT)
_declare("shared_pool_at", c_void_p, c_size_t)
_declare("shared_configure", _STATUS, POINTER(SharedOptions))
_declare("shared_tag", _STATUS, c_char_p)
_declare("pool_device", c_void_p, c_void_p)
_declare("pool_alloc", _STATUS, c_void_p, c_size_t, _OUT)
_declare("pool_alloc_async", _STATUS, c_void_p, c_size_t, c_void_p, _OUT)
_declare("pool_free_async", _STATUS, c_void_p, c_void_p, c_void_p)
_declare("pool_free_unordered", _STATUS, c_void_p, c_void_p)
_declare("pool_use", _STATUS, c_void_p, c_void_p, c_void_p)
_declare("pool_trim", _STATUS, c_void_p, c_size_t)
_declare("pool_synchronize", _STATUS, c_void_p)
_declare("pool_query", _STATUS, c_void_p, POINTER(PoolStats))
_declare("pool_reset_peaks", _STATUS, c_void_p)
_declare("graph_arena_create", _STATUS, c_void_p, _OUT)
_declare("graph_arena_destroy", None, c_void_p)
_declare("capture_begin", _STATUS, c_void_p, c_void_p)
_declare("capture_end", _STATUS, c_void_p)
_declare("peak_begin", _STATUS, c_void_p, _OUT)
_declare("peak_query", _STATUS, c_void_p, POINTER(PeakReport))
_declare("peak_end", None, c_void_p)
_declare("trace_start", _STATUS, c_void_p, c_char_p, c_uint)
_declare("trace_path", _STATUS, c_void_p, c_char_p, c_size_t)
_declare("trace_stop", _STATUS, c_void_p)
_declare("trace_tag_thread", _STATUS, c_char_p)
