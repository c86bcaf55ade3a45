"""Managed buffers, and leases on them. Python never relies on faults: a fault would wait with the
GIL held, and end in a crash where a lease ends in an exception."""

import contextlib
import functools
import gc
import mmap
import sys
import threading
import time
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Any

from vramp import _block, _pool
from vramp._errors import BusyError, Error
from vramp._library import OUT, STATUS, Sized, declare, each, lib

READ, WRITE, OVERWRITE = 1, 3, 4
_NO_FAULTS = 1
_SPELL_SECONDS = 0.1  # of waiting in C, between which Ctrl-C gets its turn
_BOUNDLESS = 1 << 46


class _DeviceOptions(Sized):
    _fields_ = [("name", c_char_p), *each(c_size_t, "limit_bytes host_bytes")]


class _Options(Sized):
    _fields_ = [
        ("flags", c_uint64),
        *each(c_size_t, "host_limit_bytes pinned_limit_bytes largest_chunk_bytes"),
        ("lease_seconds", c_double),
    ]


class _Range(Sized):
    _fields_ = [
        ("address", c_void_p),
        ("bytes", c_size_t),
        ("access", c_int),
        ("pointer", c_void_p),
    ]


declare("device_open", STATUS, POINTER(_DeviceOptions), OUT)
declare("device_synchronize", STATUS, c_void_p)
declare("managed_create", STATUS, OUT, c_size_t, POINTER(_Options), OUT)
declare("managed_alloc", STATUS, c_void_p, c_size_t, c_char_p, OUT)
declare("managed_free", STATUS, c_void_p, c_void_p)
declare("managed_acquire", STATUS, c_void_p, POINTER(_Range), c_size_t, c_void_p, POINTER(c_uint64))
declare("managed_acquire_host", STATUS, c_void_p, POINTER(_Range), c_size_t, POINTER(c_uint64))
declare("managed_release", STATUS, c_void_p, c_uint64)


class Space:
    """All the buffers of one device. It lasts as long as the process."""

    def __init__(self, pool: _pool.Pool) -> None:
        self.name, self.ordinal = pool.name, pool.ordinal
        device = c_void_p(pool.device)
        if self.ordinal is None:
            # One that never evicts: a tensor that outlives its lease would crash the process.
            options = _DeviceOptions(name=b"host", limit_bytes=_BOUNDLESS, host_bytes=_BOUNDLESS)
            lib.vramp_device_open(options, device)
        self.device = device.value or 0
        self.stream = functools.lru_cache(maxsize=256)(functools.partial(_pool.Stream, self.device))
        self.handle = c_void_p()
        chosen = _Options(flags=_NO_FAULTS, lease_seconds=_SPELL_SECONDS)
        lib.vramp_managed_create(device, 1, chosen, self.handle)


space_of = functools.cache(Space)


@dataclass(eq=False)
class Hold:
    """What others may know of a lease, without keeping it alive."""

    first: int
    end: int
    writes: bool
    stream: int | None  # None: the CPU's
    shift: int = 0  # from the buffer's addresses to the ones to use
    thread: int = field(default_factory=threading.get_ident)
    joined: dict[int, Any] = field(default_factory=dict)  # other streams, and what keeps each alive

    def conflicts(self, other: "Hold") -> bool:
        if self.stream == other.stream or not (self.writes or other.writes):
            return False
        grain = mmap.PAGESIZE if None in (self.stream, other.stream) else 1
        first, end = max(self.first, other.first), min(self.end, other.end)
        return (
            self.first < self.end
            and other.first < other.end
            and first // grain <= (end - 1) // grain
        )


class Buffer:
    def __init__(self, space: Space, nbytes: int, timeout: float) -> None:
        self.space, self.nbytes, self.timeout = space, max(nbytes, 1), timeout
        self.holds: dict[Hold, None] = {}
        self._address = c_void_p()
        arguments = space.handle, self.nbytes, b"managed_array", self._address
        _block.patiently(lambda: lib.vramp_managed_alloc(*arguments))
        self.address = self._address.value or 0

    # The default, since globals are gone when the interpreter exits.
    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            with contextlib.suppress(Error):  # the library tries again later
                lib.vramp_managed_free(self.space.handle, self._address)


def _why_busy(wanted: Hold, held: Hold) -> str:
    if held.stream is None:
        return (
            "a NumPy view of the array is alive, perhaps in a traceback, and holds it on the CPU. "
            "Delete that, or index the managed array itself: its slices hold nothing"
        )
    if wanted.stream is None:
        return "the array is on the device, and the CPU cannot use it until `with on_device()` ends"
    return "the array is on the device for another stream until that `with on_device()` ends"


class Lease:
    """It ends with `release`, or with the object."""

    def __init__(
        self, buffer: Buffer, first: int, end: int, access: int, stream: int | None
    ) -> None:
        self._id = c_uint64()
        self._buffer = buffer
        self.hold = Hold(first, end, access != READ, stream)
        self._refuse_to_wait_for_itself()
        self._stream = None if stream is None else buffer.space.stream(stream)
        wanted = _Range(address=first, bytes=end - first, access=access)
        try:
            self._acquire(wanted)
            self.hold.shift = (wanted.pointer or first) - first
            buffer.holds[self.hold] = None
        except BaseException:  # Ctrl-C is raised once the wait has succeeded
            self.release()
            raise

    def _rival(self, thread: int | None = None) -> Hold | None:
        rivals = (hold for hold in list(self._buffer.holds) if hold.conflicts(self.hold))
        return next((hold for hold in rivals if thread in (None, hold.thread)), None)

    def _refuse_to_wait_for_itself(self) -> None:
        if self._rival(self.hold.thread):
            gc.collect()  # a view may be in a dead cycle
            if rival := self._rival(self.hold.thread):
                raise BusyError(_why_busy(self.hold, rival))

    def _acquire(self, wanted: _Range) -> None:
        buffer = self._buffer
        managed, due = buffer.space.handle, time.monotonic() + buffer.timeout
        while True:
            try:
                if self._stream is None:
                    lib.vramp_managed_acquire_host(managed, wanted, 1, self._id)
                else:
                    lib.vramp_managed_acquire(managed, wanted, 1, self._stream.wrapper, self._id)
                return
            except BusyError as error:
                if time.monotonic() >= due:
                    rival = self._rival()
                    why = f"in another thread, {_why_busy(self.hold, rival)}" if rival else error
                    raise BusyError(f"gave up after {buffer.timeout:g} s: {why}") from None

    def release(self) -> None:
        self._buffer.holds.pop(self.hold, None)
        lib.vramp_managed_release(self._buffer.space.handle, self._id)
        self._id = c_uint64()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting() and self._id:
            with contextlib.suppress(Error):
                self.release()
