"""The few things that a job asks of NumPy, CuPy and PyTorch, and the choice between them."""

import ctypes
import functools
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from vramp import _pool
from vramp._errors import ArgumentError, InstallError
from vramp._library import lib
from vramp._map import arrays, meters, modules
from vramp._map.arrays import DType, Shape

# Libraries' own words for it, in errors that are no MemoryError.
_NO_MEMORY = re.compile(
    r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU[A-Z]+_(STATUS_)?ALLOC(ATION)?_FAILED|DEVICE_ALLOCATION_FAILED"
    r"|DefaultCPUAllocator: (can't allocate|not enough) memory"
)


def is_out_of_memory(error: Exception) -> bool:
    torch_error = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    if isinstance(error, MemoryError | torch_error):
        return True
    from_numba = type(error).__name__ == "CudaAPIError"
    return (isinstance(error, RuntimeError) or from_numba) and bool(_NO_MEMORY.search(str(error)))


class Backend:
    """NumPy's way, which CuPy shares."""

    name = "numpy"

    def __init__(self, module: Any, ordinal: int | None) -> None:
        self.module = module
        self.ordinal = ordinal  # None on the host

    @property
    def replaced(self) -> bool:
        """Whether its arrays come from vramp's pool."""
        return self.ordinal is not None and self.name in _pool.frameworks

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def stream(self) -> Any:
        return None

    def meters(self) -> list[meters.Meter]:
        return [meters.numpy_meter]

    def release_cache(self) -> None:
        pass

    def companions(self) -> list["Backend"]:
        """Other frameworks that the function may be using on the same GPU."""
        return []

    def owns(self, value: object) -> bool:
        return isinstance(value, self.module.ndarray)

    def native(self, dtype: DType) -> Any:
        """Its own type for that one, or None."""
        return dtype if isinstance(dtype, np.dtype) else None

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.module.empty(shape, self.native(dtype))

    def arange(self, start: int, stop: int) -> Any:
        return self.module.arange(start, stop, dtype="int64")

    def swapped(self, array: Any, dtype: DType) -> Any:
        """With the bytes of each number reversed. The array is dense."""
        return array.byteswap()

    def guard(self, array: Any, name: str) -> Callable[[], None]:
        """Against changes, as far as it can. The result is to be called after each use."""
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
        return lambda: None

    def permute(self, array: Any, axes: Sequence[int]) -> Any:
        return array.transpose(axes)

    def dense(self, array: Any) -> Any:
        return self.module.asarray(array, order="C")

    def convert(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtype, copy=False)

    def strides(self, array: Any) -> Shape:
        return tuple(array.strides)

    def address(self, array: Any) -> int:
        return arrays.address_of(array)


def _number_bytes(dtype: DType) -> int:
    return int(dtype.itemsize) // (2 if dtype.kind == "c" else 1)


class CuPy(Backend):
    name = "cupy"

    @property
    def replaced(self) -> bool:
        return type(self.module.cuda.get_allocator()).__module__ == "vramp.cupy"

    def _own_pool(self) -> Any:
        pool = getattr(self.module.cuda.get_allocator(), "__self__", None)
        return pool if isinstance(pool, self.module.cuda.MemoryPool) else None

    def current(self) -> Any:
        return self.module.cuda.Device(self.ordinal)

    def stream(self) -> Any:
        return self.module.cuda.get_current_stream()

    def meters(self) -> list[meters.Meter]:
        pool = self._own_pool()
        return [functools.partial(meters.cupy_meter, self.module.cuda, pool)] if pool else []

    def release_cache(self) -> None:
        if pool := self._own_pool():
            pool.free_all_blocks()

    def companions(self) -> list[Backend]:
        torch = sys.modules.get("torch")
        return [Torch(torch, self.ordinal)] if torch and torch.cuda.is_initialized() else []

    def native(self, dtype: DType) -> Any:
        known = isinstance(dtype, np.dtype) and dtype.char in "?bhilqBHILQefdFD"
        return dtype.newbyteorder("=") if known else None

    def swapped(self, array: Any, dtype: DType) -> Any:
        numbers = array.reshape(-1).view("uint8").reshape(-1, _number_bytes(dtype))
        return self.dense(numbers[:, ::-1]).reshape(-1).view(array.dtype).reshape(array.shape)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)


class Torch(Backend):
    name = "torch"

    def _caches(self) -> bool:
        if self.ordinal is None or self.replaced:
            return False
        return self.module.cuda.get_allocator_backend() in ("native", "cudaMallocAsync")

    @property
    def _device(self) -> Any:
        return "cpu" if self.ordinal is None else self.module.device("cuda", self.ordinal)

    def current(self) -> Any:
        if self.ordinal is None:
            return nullcontext()
        self.module.cuda.init()  # or its statistics are refused
        return self.module.cuda.device(self.ordinal)

    def stream(self) -> Any:
        return None if self.ordinal is None else self.module.cuda.current_stream(self.ordinal)

    def meters(self) -> list[meters.Meter]:
        if self.ordinal is None:
            return [meters.numpy_meter, meters.TorchCpuMeter(self.module)]
        meter = functools.partial(meters.torch_gpu_meter, self.module.cuda, self.ordinal)
        return [meter] if self._caches() else []

    def release_cache(self) -> None:
        if self._caches():
            self.module.cuda.empty_cache()

    def companions(self) -> list[Backend]:
        cupy = sys.modules.get("cupy")
        return [CuPy(cupy, self.ordinal)] if cupy and self.ordinal is not None else []

    def owns(self, value: Any) -> bool:
        return arrays.is_tensor(value) and value.device == self.module.device(self._device)

    def native(self, dtype: DType) -> Any:
        found = getattr(self.module, dtype.name, None) if isinstance(dtype, np.dtype) else dtype
        return found if isinstance(found, self.module.dtype) else None

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.module.empty(shape, dtype=self.native(dtype), device=self._device)

    def arange(self, start: int, stop: int) -> Any:
        return self.module.arange(start, stop, device=self._device)

    def swapped(self, array: Any, dtype: DType) -> Any:
        numbers = array.reshape(-1).view(self.module.uint8).reshape(-1, _number_bytes(dtype))
        return numbers.flip(1).reshape(-1).view(array.dtype).reshape(array.shape)

    def guard(self, array: Any, name: str) -> Callable[[], None]:
        version = None if array.is_inference() else array._version

        def check() -> None:
            if version is not None and array._version != version:
                raise ArgumentError(f"the function has changed {name}, which all segments share")

        return check

    def permute(self, array: Any, axes: Sequence[int]) -> Any:
        return array.detach().permute(tuple(axes))

    def dense(self, array: Any) -> Any:
        return array.resolve_conj().resolve_neg().contiguous()

    def convert(self, array: Any, dtype: DType) -> Any:
        return array.detach().to(self.native(dtype))

    def strides(self, array: Any) -> Shape:
        return tuple(array.stride())

    def address(self, array: Any) -> int:
        return int(array.data_ptr())


_KINDS = {kind.name: kind for kind in (Backend, CuPy, Torch)}


def on_host(array: Any) -> Backend:
    return Torch(sys.modules["torch"], None) if arrays.is_tensor(array) else Backend(np, None)


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InstallError(f'the backend "{name}" cannot be imported: {error}') from error


def _for_a_gpu() -> str:
    """The one that the program uses, or else has."""
    names = ("cupy", "torch")
    usable = [name for name in names if sys.modules.get(name)]
    usable = usable or [name for name in names if importlib.util.find_spec(name)]
    if not usable:
        raise InstallError(
            'on a GPU, this needs CuPy or PyTorch: install one, or give device="host"'
        )
    return usable[0]


def _has_gpu(name: str | None) -> bool:
    count = ctypes.c_int()
    lib.vramp_device_count(count)
    return count.value > 0 and (name != "torch" or _import(name).cuda.is_available())


def _current_gpu(name: str, fn: Any) -> int:
    module = _import(name)
    if name == "cupy":
        return int(module.cuda.runtime.getDevice())
    weights = fn.parameters() if isinstance(fn, module.nn.Module) else ()
    homes = (weight.device.index for weight in weights if weight.is_cuda)
    return int(next(homes, module.cuda.current_device()))


def implied(fn: Any, first: Any) -> str | None:
    return "torch" if arrays.is_tensor(first) or modules.is_module(fn) else None


def check_name(name: object) -> None:
    if name is not None and not (isinstance(name, str) and name in _KINDS):
        raise ArgumentError(f'backend is "numpy", "cupy" or "torch", and not {name!r}')


def choose(
    name: str | None, device: _pool.Device, fn: Any, first: Any
) -> tuple[Backend, _pool.Pool]:
    name = name or implied(fn, first)
    if device is None and name == "numpy" or str(device) == "cpu":
        device = "host"
    elif device is None and not os.environ.get("VRAMP_DEVICE"):
        device = "cuda" if _has_gpu(name) or name == "cupy" else "host"
    if str(device) == "cuda" and name != "numpy" and _has_gpu(name):
        name = name or _for_a_gpu()
        device = _current_gpu(name, fn)
    pool = _pool.of(device)
    name = name or ("numpy" if pool.ordinal is None else _for_a_gpu())
    if name == ("cupy" if pool.ordinal is None else "numpy"):
        raise ArgumentError(f'the backend "{name}" cannot work on the device "{pool.name}"')
    return _KINDS[name](_import(name), pool.ordinal), pool
