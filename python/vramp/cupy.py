"""CuPy on the shared pool."""

import ctypes
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from vramp import _block, _pool
from vramp._errors import CaptureError, InstallError, OutOfMemoryError
from vramp._library import lib
from vramp._sizes import Size

__all__ = ["install"]

_PER_THREAD = 2  # CUDA's handle for that default stream; lower ones mean the legacy stream

_lock = threading.Lock()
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


def _graph_list(stream: Any) -> list[object] | None:
    """While CuPy captures a stream, the objects that will live as long as the graph."""
    return getattr(stream, "_graph_host_funcargs", None)


class _Owner:
    """Frees a block when the last array, or graph, lets go of it."""

    __slots__ = ("address", "allocator", "device", "pid", "pool", "stream", "thread")

    def __init__(
        self, allocator: "_Allocator", pool: _pool.Pool, device: int, address: int, stream: Any
    ) -> None:
        self.allocator = allocator
        self.pool = pool
        self.device = device
        self.address = address
        self.stream = stream  # None: any stream may be using the block
        per_thread = stream is not None and stream.ptr == _PER_THREAD
        self.thread = allocator.thread() if per_thread else None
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
        self._captured: dict[int, Any] = {}  # by id, the streams that CuPy was seen to capture
        self._unordered: list[tuple[_pool.Pool, int]] = []  # frees that await a capture's end
        self._for_good: list[object] = []  # for graphs whose end we cannot see
        os.register_at_fork(after_in_child=self._unordered.clear)

    def __call__(self, nbytes: int) -> Any:
        if nbytes < 0:
            raise OverflowError(f"cannot allocate {nbytes} bytes")  # the type that CuPy raises
        cuda = self._cuda
        device = cuda.runtime.getDevice()
        owner = self._take(device, nbytes) if nbytes else None
        memory = cuda.UnownedMemory(owner.address if owner else 0, nbytes, owner, device)
        # In a dead cycle the collector runs finalizers in any order: it could destroy the stream
        # before our free, or free the block before another finalizer has done with the array.
        if gc.is_tracked(memory):
            _untrack(memory)
        return cuda.MemoryPointer(memory, 0)

    def _take(self, device: int, nbytes: int) -> _Owner:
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

    def _take_on(self, pool: _pool.Pool, device: int, nbytes: int, stream: Any) -> _Owner:
        try:
            address = _block.take(pool, nbytes, pool.stream(stream.ptr))
        except CaptureError:
            self._note_capture(stream)
        else:
            return _Owner(self, pool, device, address, stream)
        owner = _Owner(self, pool, device, _block.take(pool, nbytes), None)
        self._give_to_graph(stream, owner)
        return owner

    def thread(self) -> object:
        """A token for the calling thread. Its id will not do: a later thread may get the same."""
        return vars(self._local)

    def free(self, owner: _Owner) -> None:
        pool, address, own = owner.pool, owner.address, owner.stream
        current = asked = self._cuda.get_current_stream(owner.device)
        ordered = own is not None and self._reachable(owner, current)
        try:
            # Before an unordered free, this finds out whether the stream is being captured.
            if not ordered or own.ptr != current.ptr:
                stream = pool.stream(current.ptr)
                lib.vramp_pool_use(pool.handle, address, stream.wrapper)
            if ordered:
                asked, stream = own, pool.stream(own.ptr)
                lib.vramp_pool_free_async(pool.handle, address, stream.wrapper)
        except CaptureError:
            self._note_capture(asked)
            self._give_to_graph(asked, _Owner(self, pool, owner.device, address, None))
            return
        if not ordered:
            self._unordered.append((pool, address))
        if self._unordered:
            self._free_unordered()

    def _reachable(self, owner: _Owner, current: Any) -> bool:
        """Whether the handle of the block's stream still means that stream."""
        own = owner.stream
        if own.ptr == _PER_THREAD:
            return owner.thread is self.thread()
        if own is current or own.ptr < _PER_THREAD:
            return True
        foreign = getattr(own, "_foreign_stream_ref", None)
        return isinstance(own, self._cuda.Stream) and foreign is None

    def _note_capture(self, stream: Any) -> None:
        if id(stream) not in self._captured and _graph_list(stream) is not None:
            self._capturing()  # lets go of the streams of past captures
            self._captured[id(stream)] = stream

    def _give_to_graph(self, stream: Any, owner: _Owner) -> None:
        """Every launch uses the block again. The pool cannot see to that: it was not told."""
        kept = _graph_list(stream)
        (self._for_good if kept is None else kept).append(owner)

    def _capturing(self) -> bool:
        for key, stream in self._captured.copy().items():
            if _graph_list(stream) is None:
                self._captured.pop(key, None)
        return bool(self._captured)

    def _free_unordered(self) -> bool:
        """Such a free may wait for the device, which would ruin a capture. Says if it did any."""
        freed = False
        while self._unordered and not self._capturing():
            try:
                pool, address = self._unordered.pop()
            except IndexError:  # another thread was faster
                break
            lib.vramp_pool_free_unordered(pool.handle, address)
            freed = True
        return freed

    def _empty_own_pool(self) -> bool:
        """Arrays from before `install` go back to CuPy's pool. Says if it had any idle."""
        # Its methods serve the current device alone, and would start the driver. It holds a tuple
        # with a pool for each device, once it has been used.
        tuples = [item for item in gc.get_referents(self._own_pool) if isinstance(item, tuple)]
        freed = False
        for pool in (pool for pools in tuples for pool in pools):
            before = pool.total_bytes()
            pool.free_all_blocks()
            freed |= pool.total_bytes() < before
        return freed

    def settle(self) -> bool:
        """Gives up all that is held back. Says if there was anything."""
        return not self._capturing() and self._free_unordered() | self._empty_own_pool()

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
    with _lock:
        if "cupy" in _pool.frameworks:
            _pool.configure(limit=limit, spill=spill)
            return
        try:
            import cupy
        except ImportError as error:
            raise InstallError(f"CuPy cannot be imported: {error}") from error
        if cupy.cuda.runtime.is_hip:
            raise InstallError("this CuPy is built for ROCm, and vramp needs CUDA")
        try:
            cupy.cuda.set_allocator(cupy.cuda.get_allocator())  # fails before anything has changed
        except ValueError:
            raise InstallError(
                "vramp.cupy.install() cannot be called inside cupy.cuda.using_allocator"
            ) from None
        _pool.configure(limit=limit, spill=spill)
        allocator = _Allocator(cupy)
        cupy.cuda.set_allocator(allocator)
        allocator.settle()
        _pool.frameworks["cupy"] = _pool.Framework(allocator.current_device, allocator.settle)
