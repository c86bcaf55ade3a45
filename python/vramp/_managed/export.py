"""An array's time on the device, and DLPack and the CUDA array interface within it."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from typing import Any

from vramp import _streams
from vramp._errors import ArgumentError
from vramp._library import lib
from vramp._managed.leases import Buffer, Hold, Lease, Space

CPU, CUDA = 1, 2  # DLPack's device types
_LEGACY = 1  # both protocols' number for that stream, which CUDA also calls 0

_unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLManagedTensor."""

    _fields_ = [("data", ctypes.c_void_p), ("type", ctypes.c_int32), ("ordinal", ctypes.c_int32)]


def _by_handle(streams: list[Any]) -> dict[int, Any]:
    return {_streams.handle_of(stream) or _LEGACY: stream for stream in streams}


def _wait(space: Space, stream: int | None, other: int | None) -> None:
    lib.vramp_stream_wait(space.stream(stream).wrapper, space.stream(other).wrapper)


def _chosen(space: Space, stream: Any) -> dict[int, Any]:
    """The first is the lease's."""
    if space.ordinal is not None:
        return _by_handle([*_streams.current(space.ordinal), 0] if stream is None else [stream])
    if stream is not None and _streams.handle_of(stream):
        raise ArgumentError('the array is on the device "host", where on_device() takes no stream')
    return {_LEGACY: None}


@contextlib.contextmanager
def on_device(buffer: Buffer, first: int, end: int, access: int, stream: Any) -> Iterator[None]:
    space, streams = buffer.space, _chosen(buffer.space, stream)
    own, *others = streams
    lease = Lease(buffer, first, end, access, own)
    try:
        for other in others:
            _wait(space, other, own)
            lease.hold.joined[other] = streams[other]
        if space.ordinal is None:
            lib.vramp_stream_synchronize(space.stream(own).wrapper)  # its users obey no stream
        yield
    finally:
        try:
            for other, keeper in list(lease.hold.joined.items()):
                if keeper is None:  # nothing has kept it alive, and its handle may be gone
                    lib.vramp_device_synchronize(space.device)
                else:
                    _wait(space, own, other)
        finally:
            lease.release()


def hold_of(buffer: Buffer, first: int, end: int) -> Hold | None:
    """The calling thread's latest lease on the device that covers those bytes."""
    thread = threading.get_ident()
    holds = (h for h in reversed(list(buffer.holds)) if h.stream is not None and h.thread == thread)
    return next((h for h in holds if first == end or h.first <= first <= end <= h.end), None)


def _join(space: Space, hold: Hold, stream: int, keeper: Any) -> None:
    if stream != hold.stream:
        _wait(space, stream, hold.stream)
        hold.joined[stream] = hold.joined.get(stream) if keeper is None else keeper


def join_current(space: Space, hold: Hold) -> None:
    """For the CUDA array interface, whose consumer does not say which stream it will use."""
    for handle, stream in _by_handle(_streams.current(space.ordinal or 0)).items():
        _join(space, hold, handle, stream)


def to_dlpack(space: Space, hold: Hold, ghost: Any, stream: int | None) -> Any:
    """NumPy makes the capsule, and so frees it in C; only the device is put right."""
    if stream != -1:
        alive = _by_handle([*_streams.current(space.ordinal or 0), 0])
        _join(space, hold, stream or _LEGACY, alive.get(stream or _LEGACY))
    capsule = ghost.__dlpack__()
    tensor = _Tensor.from_address(_unwrap(capsule, b"dltensor"))
    tensor.type, tensor.ordinal = CUDA, space.ordinal
    return capsule
