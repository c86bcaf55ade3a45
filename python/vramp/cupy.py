"""CuPy on the shared pool."""

import contextlib
import ctypes
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from vramp import _block, _install, _pool
from vramp._errors import CaptureError, InstallError, OutOfMemoryError
from vramp._graphs import Capture
from vramp._library import lib
from vramp._sizes import Size

__all__ = ["install"]

_PER_THREAD = 2  # CUDA's handle for that default stream; lower ones mean the legacy stream

_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


@functools.cache
def _out_of_memory_class() -> type[Exception]:
    import cupy

    members = {
        "__module__": __name__,
        "__init__": Exception.__init__,  # CuPy's takes sizes, and words its own message
        "__reduce__": lambda self: (_out_of_memory, self.args, self.__dict__),
    }
    return type("OutOfMemoryError", (OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError), members)


def _out_of_memory(*args: object) -> Exception:
    """The exception that both CuPy's handlers and ours catch. Pickles name this function."""
    return _out_of_memory_class()(*args)


def _watch_captures(cuda: Any) -> None:
    """Tells the pool of each capture. CuPy has no hook for that."""
    base = next(kind for kind in cuda.Stream.__mro__ if "begin_capture" in vars(kind))
    begin, end = base.begin_capture, base.end_capture
    for_good: list[object] = []

    @functools.wraps(begin)
    def begin_capture(stream: Any, *args: Any, **kwargs: Any) -> None:
        if stream.ptr < _PER_THREAD or "_vramp_capture" in vars(stream):
            begin(stream, *args, **kwargs)  # refuses
            return
        device = stream.device_id if stream.device_id >= 0 else cuda.runtime.getDevice()
        stream._vramp_capture = Capture(_pool.of_gpu(device), stream.ptr)
        try:
            begin(stream, *args, **kwargs)
        except BaseException:
            del stream._vramp_capture
            raise
        # CuPy hands this list to the graph, to be kept as long as that is.
        getattr(stream, "_graph_host_funcargs", for_good).append(stream._vramp_capture)

    @functools.wraps(end)
    def end_capture(stream: Any) -> Any:
        try:
            return end(stream)
        finally:
            if "_vramp_capture" in vars(stream):
                vars(stream).pop("_vramp_capture").end()

    base.begin_capture, base.end_capture = begin_capture, end_capture


class _Owner:
    """Frees a block when the last array lets go of it."""

    __slots__ = ("address", "allocator", "device", "pid", "pool", "stream", "thread")

    def __init__(
        self, allocator: "_Allocator", pool: _pool.Pool, device: int, address: int, stream: Any
    ) -> None:
        self.allocator = allocator
        self.pool = pool
        self.device = device
        self.address = address
        self.stream = stream
        self.thread = allocator.thread() if stream.ptr == _PER_THREAD else None
        self.pid = os.getpid()

    # The defaults, since globals are gone when the interpreter exits.
    def __del__(
        self, exiting: Callable[[], bool] = sys.is_finalizing, pid: Callable[[], int] = os.getpid
    ) -> None:
        if not exiting() and self.pid == pid():
            self.allocator.free(self)


class _Allocator:
    """Takes no lock, since the garbage collector may free in the middle of any call."""

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._own_pool = cupy.get_default_memory_pool()
        self._local = threading.local()

    def __call__(self, nbytes: int) -> Any:
        if nbytes < 0:
            raise OverflowError(f"cannot allocate {nbytes} bytes")  # the type that CuPy raises
        cuda = self._cuda
        device = cuda.runtime.getDevice()
        address, owner = self._take(device, nbytes) if nbytes else (0, None)
        memory = cuda.UnownedMemory(address, nbytes, owner, device)
        # In a dead cycle the collector runs finalizers in any order: it could destroy the stream
        # before our free, or free the block before another finalizer has done with the array.
        if gc.is_tracked(memory):
            _untrack(memory)
        return cuda.MemoryPointer(memory, 0)

    def _take(self, device: int, nbytes: int) -> tuple[int, _Owner | None]:
        pool = _pool.of_gpu(device)
        stream = self._cuda.get_current_stream(device)
        try:
            try:
                return self._take_on(pool, device, nbytes, stream)
            except OutOfMemoryError:
                if not self.settle():
                    raise
            return self._take_on(pool, device, nbytes, stream)
        except OutOfMemoryError as error:
            raise _out_of_memory(*error.args) from None

    def _take_on(
        self, pool: _pool.Pool, device: int, nbytes: int, stream: Any
    ) -> tuple[int, _Owner | None]:
        try:
            address = _block.take(pool, nbytes, pool.stream(stream.ptr))
        except CaptureError:
            # Another library is capturing, and nothing will tell us of that graph's end.
            return _block.take(pool, nbytes), None
        return address, _Owner(self, pool, device, address, stream)

    def thread(self) -> object:
        """A token for the calling thread. Its id will not do: a later thread may get the same."""
        return vars(self._local)

    def free(self, owner: _Owner) -> None:
        pool, address, own = owner.pool, owner.address, owner.stream
        current = self._cuda.get_current_stream(owner.device)
        ordered = self._reachable(owner, current)
        # A block that is freed in another library's capture is never reused.
        with contextlib.suppress(CaptureError):
            if not ordered or own.ptr != current.ptr:
                stream = pool.stream(current.ptr)
                lib.vramp_pool_use(pool.handle, address, stream.wrapper)
            if ordered:
                stream = pool.stream(own.ptr)
                lib.vramp_pool_free_async(pool.handle, address, stream.wrapper)
            else:
                lib.vramp_pool_free_unordered(pool.handle, address)

    def _reachable(self, owner: _Owner, current: Any) -> bool:
        """Whether the handle of the block's stream still means that stream."""
        own = owner.stream
        if own.ptr == _PER_THREAD:
            return owner.thread is self.thread()
        if own is current or own.ptr < _PER_THREAD:
            return True
        foreign = getattr(own, "_foreign_stream_ref", None)
        return isinstance(own, self._cuda.Stream) and foreign is None

    def settle(self) -> bool:
        """Arrays from before `install` go back to CuPy's pool. Says if it had any idle."""
        # Its methods serve the current device alone, and would start the driver. Once used, it has
        # a pool for each device: in a tuple, or before CuPy 14 in a dict.
        freed = False
        for item in gc.get_referents(self._own_pool):
            pools = tuple(item.values()) if isinstance(item, dict) else item
            for pool in pools if isinstance(pools, tuple) else ():
                before = pool.total_bytes()
                pool.free_all_blocks()
                freed |= pool.total_bytes() < before
        return freed

    def current_device(self) -> int | None:
        try:
            return int(self._cuda.runtime.getDevice())
        except self._cuda.runtime.CUDARuntimeError:
            return None


def install(*, limit: Size | None = None, spill: Size | None = None) -> None:
    """Replaces CuPy's GPU allocator. Opens no device.

    Arrays that exist already stay valid, outside the pool. The arguments are those of
    `vramp.configure`, and are all that a second call changes.
    """
    _install.install("cupy", _prepare, limit, spill)


def _prepare() -> _install.Switch:
    try:
        import cupy
    except ImportError as error:
        raise InstallError(f"CuPy cannot be imported: {error}") from error
    if cupy.cuda.runtime.is_hip:
        raise InstallError("this CuPy is built for ROCm, and vramp needs CUDA")
    try:
        cupy.cuda.set_allocator(cupy.cuda.get_allocator())
    except ValueError:
        raise InstallError(
            "vramp.cupy.install() cannot be called inside cupy.cuda.using_allocator"
        ) from None

    def switch() -> _pool.Framework:
        allocator = _Allocator(cupy)
        cupy.cuda.set_allocator(allocator)
        _watch_captures(cupy.cuda)
        allocator.settle()
        return _pool.Framework(allocator.current_device, allocator.settle)

    return switch
