"""Numba's external memory manager. Importing this imports Numba."""

import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv import devices, driver

from vramp import _pool
from vramp._block import Block
from vramp._errors import Error
from vramp._stats import stats

_NO_IPC = (
    "an array in vramp's pool has no CUDA IPC handle. Copy it to memory from cudaMalloc, and share "
    "that with cudaIpcGetMemHandle; or send `array.copy_to_host()`; or do not call "
    "vramp.numba.install() in this process."
)


def _device_pointer(address: int) -> Any:
    # The built-in target uses ctypes, unless it is told to use NVIDIA's bindings.
    if getattr(driver, "USE_NV_BINDING", True):
        return driver.binding.CUdeviceptr(address)
    return driver.drvapi.cu_device_ptr(address)


class Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """One for each device. Pinned, mapped and managed arrays stay Numba's.

    The inherited `reset` leaves device arrays valid: freed, they would point into others' memory.
    """

    interface_version = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._dropped: list[Block] = []

    @property
    def _ordinal(self) -> int:
        return int(self.context.device.id)

    def initialize(self) -> None:
        """Numba calls this before nearly everything. The pool opens when it is first needed."""

    def memalloc(self, size: int) -> Any:
        if size < 0:
            raise ValueError(f"cannot allocate {size} bytes")
        block = Block(_pool.of_gpu(self._ordinal), int(size))
        # With the size given, Numba never asks the driver, which would describe only one chunk.
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            _device_pointer(block.address),
            size,
            finalizer=functools.partial(self._drop, block),
        )

    def _drop(self, block: Block) -> None:
        self._dropped.append(block)
        self._free_dropped()

    def _free_dropped(self) -> None:
        """A free may wait for the device, which is what `defer_cleanup` is there to prevent."""
        while not self.deallocations.is_disabled:
            try:
                block = self._dropped.pop()
            except IndexError:
                return
            block.free()

    @contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        try:
            with super().defer_cleanup():
                yield
        finally:
            self._free_dropped()

    def get_memory_info(self) -> Any:
        """Free is what the pool could still hand out, which the driver's figure is not."""
        now = stats(self._ordinal)
        total = _pool.of_gpu(self._ordinal).total_bytes
        return cuda.MemoryInfo(free=max(now.limit_bytes - now.live_bytes, 0), total=total)

    def get_ipc_handle(self, memory: Any) -> NoReturn:
        raise Error(_NO_IPC)


def has_context() -> bool:
    return any(device.primary_context is not None for device in driver.driver.list_devices())


def _active_device() -> int | None:
    with driver.driver.get_active_context() as active:
        return None if active.devnum is None else int(active.devnum)


def current_device() -> int | None:
    try:
        return (_active_device() or 0) if driver.driver.is_available else None
    except cuda.CudaSupportError:
        return None


def protect_contexts() -> None:
    """Keeps `cuda.close()` and a device's `reset()` from destroying a context that a pool is on.

    The pool's events and all frameworks' streams would go with it. Numba resets the context even
    if its memory manager raises, so the manager cannot prevent this.
    """
    reset_device, reset_all = driver.Device.reset, devices.reset

    @functools.wraps(reset_device)
    def reset(device: Any) -> None:
        if not _is_pooled(int(device.id)):
            reset_device(device)
            return
        if device.primary_context is not None:
            device.primary_context.reset()
        _pool.trim(device=int(device.id))

    @functools.wraps(reset_all)
    def close() -> None:
        active = _active_device()
        reset_all()
        # Numba has left the thread with no context, and CuPy makes one current only once.
        if active is not None and _is_pooled(active):
            devices.get_context(active)

    driver.Device.reset, devices.reset = reset, close


def _is_pooled(ordinal: int) -> bool:
    return any(pool.name == f"cuda:{ordinal}" for pool in _pool.opened())
