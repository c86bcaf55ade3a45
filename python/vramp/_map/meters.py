"""What a framework's own allocator does during a call. The pool counts its blocks itself."""

import ctypes
import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from typing import Any

from vramp._library import PACKAGE
from vramp._map.structs import OwnMemory

# Adds its figures to the struct when its `with` ends.
Meter = Callable[[OwnMemory], AbstractContextManager[None]]


def _add(own: OwnMemory, start: int, peak: int, end: int) -> None:
    own.start_live_bytes += start
    own.peak_live_bytes += peak
    own.live_bytes += end


class _NumPyHandlers:
    """Memory handlers that count. Arrays keep theirs for life, so they are reused and not freed."""

    _SET_HANDLER, _DEFAULT_HANDLER = 304, 306  # in NumPy's table of C functions
    _NAME = b"mem_handler"

    def __init__(self) -> None:
        self.lib = ctypes.CDLL(str(PACKAGE / "lib" / "libvramp_numpy.so"))
        for name in ("meter", "live", "peak"):
            function = getattr(self.lib, f"vramp_numpy_{name}")
            function.argtypes, function.restype = [c_void_p], c_size_t
        api = ctypes.pythonapi
        unwrap = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", api))
        self._wrap = PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", api))
        table = ctypes.cast(unwrap(self._core()._ARRAY_API, None), ctypes.POINTER(c_void_p))
        self.set = PYFUNCTYPE(py_object, py_object)(table[self._SET_HANDLER])
        default = py_object.from_address(table[self._DEFAULT_HANDLER]).value
        self._inner = unwrap(default, self._NAME)
        # A capsule does not copy its name.
        self._name = PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", api))(default)
        self.spare: list[tuple[int, object]] = []

    @staticmethod
    def _core() -> Any:
        old = importlib.import_module("numpy").__version__.startswith("1.")
        return importlib.import_module(f"numpy.{'core' if old else '_core'}._multiarray_umath")

    def take(self) -> tuple[int, object]:
        try:
            return self.spare.pop()
        except IndexError:
            if not (meter := self.lib.vramp_numpy_meter(self._inner)):
                raise MemoryError from None
            return meter, self._wrap(meter, self._name, None)


_handlers = functools.cache(_NumPyHandlers)


@contextmanager
def numpy_meter(own: OwnMemory) -> Iterator[None]:
    handlers = _handlers()
    meter, capsule = handlers.take()
    handlers.lib.vramp_numpy_peak(meter)
    start = handlers.lib.vramp_numpy_live(meter)
    before = handlers.set(capsule)
    try:
        yield
    finally:
        handlers.set(before)
        _add(own, start, handlers.lib.vramp_numpy_peak(meter), handlers.lib.vramp_numpy_live(meter))
        handlers.spare.append((meter, capsule))


class TorchCpuMeter:
    """PyTorch keeps no statistics for the CPU, but tells a profiler of each allocation."""

    def __init__(self, torch: Any) -> None:
        self._autograd, self._profiler = torch.autograd, torch._C._profiler
        self._live = 0

    @contextmanager
    def __call__(self, own: OwnMemory) -> Iterator[None]:
        if self._autograd._profiler_enabled():  # the user's own, and there can be only one
            yield
            return
        profiler = self._profiler
        memory_alone = (False, True, False, False, False)
        self._autograd._enable_profiler_legacy(
            profiler.ProfilerConfig(
                profiler.ProfilerState.CPU, *memory_alone, profiler._ExperimentalConfig()
            )
        )
        try:
            yield
        finally:
            start = peak = self._live
            for thread in self._autograd._disable_profiler_legacy():
                for event in thread:
                    self._live = max(self._live + event.cpu_memory_usage(), 0)
                    peak = max(peak, self._live)
            _add(own, start, peak, self._live)


@contextmanager
def torch_gpu_meter(cuda: Any, ordinal: int, own: OwnMemory) -> Iterator[None]:
    # Blocks are larger than asked by up to a MiB, which would hide the slope in small samples.
    key = "requested_bytes" if cuda.get_allocator_backend() == "native" else "allocated_bytes"
    cuda.reset_peak_memory_stats(ordinal)
    before = cuda.memory_stats_as_nested_dict(ordinal)
    try:
        yield
    finally:
        after = cuda.memory_stats_as_nested_dict(ordinal)
        live = after[key]["all"]
        _add(own, before[key]["all"]["current"], live["peak"], live["current"])
        own.start_held_bytes += before["reserved_bytes"]["all"]["current"]
        own.held_bytes += after["reserved_bytes"]["all"]["current"]


@functools.cache
def _hook_class(base: type) -> Any:
    class Hook(base):  # type: ignore[misc]
        name = "vramp"
        live = peak = 0

        def malloc_postprocess(self, *, mem_size: int, mem_ptr: int, **_: object) -> None:
            self.live += mem_size if mem_ptr else 0
            self.peak = max(self.peak, self.live)

        def free_postprocess(self, *, mem_size: int, **_: object) -> None:
            self.live -= mem_size

    return Hook


@contextmanager
def cupy_meter(cuda: Any, pool: Any, own: OwnMemory) -> Iterator[None]:
    hook = _hook_class(cuda.MemoryHook)()
    hook.name = f"vramp {id(hook)}"  # one name cannot be there twice, as nested calls would have it
    start = pool.used_bytes()
    own.start_held_bytes += pool.total_bytes()
    try:
        with hook:
            yield
    finally:
        _add(own, start, start + hook.peak, pool.used_bytes())
        own.held_bytes += pool.total_bytes()
