"""Numba on the pool. All tests of this file share one installation, but for the `fresh` ones."""

import gc
import sys
import types
from unittest import mock

import pytest

import vramp
from vramp import _pool
from vramp._library import lib

MIB = 1 << 20
gpu = pytest.mark.gpu("numba")


def test_install_without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(_pool, "frameworks", {})
    with pytest.raises(vramp.InstallError, match="cannot be imported"):
        vramp.numba.install()
    assert not _pool.frameworks


# ---- The real Numba, with or without a GPU ----


def simulator_is_refused():
    with pytest.raises(vramp.InstallError, match="NUMBA_ENABLE_CUDASIM"):
        vramp.numba.install()


def test_the_simulator_is_refused(fresh):
    pytest.importorskip("numba.cuda")
    fresh(simulator_is_refused, env={"NUMBA_ENABLE_CUDASIM": "1"})


def manager_on_the_host_device():
    from numba.cuda.cudadrv import driver

    used = types.SimpleNamespace(primary_context=object())
    with mock.patch.object(driver.driver, "devices", {0: used}):
        with pytest.raises(vramp.InstallError, match="too late"):
            vramp.numba.install()
    vramp.numba.install()
    reset = driver.Device.reset
    vramp.numba.install(limit="64MiB")
    assert driver.Device.reset is reset
    assert not lib.vramp_shared_pool_at(0)
    assert not driver.driver.list_devices()

    _pool.of_gpu = lambda ordinal: _pool.of("host")
    context = driver.Context(types.SimpleNamespace(id=0), None)
    memory = context.memalloc(MIB)
    address = memory.device_pointer_value
    view = memory.view(512).view(512)
    del memory
    gc.collect()
    context.memory_manager.reset()
    assert view.device_pointer_value == address + 1024
    assert context.get_memory_info().free == 63 * MIB
    with context.defer_cleanup():
        with context.defer_cleanup():
            del view
        assert vramp.stats("host").live_bytes == MIB
    assert vramp.stats("host").live_bytes == 0
    memory = context.memalloc(MIB)
    with pytest.raises(vramp.Error, match="copy_to_host"):
        context.get_ipc_handle(memory)
    memory.free()
    assert vramp.stats("host").live_bytes == 0
    with pytest.raises(MemoryError, match="out of memory"):
        context.memalloc(65 * MIB)
    with pytest.raises(ValueError, match="-1 bytes"):
        context.memalloc(-1)


def test_the_manager_on_the_host_device(fresh):
    pytest.importorskip("numba.cuda")
    fresh(manager_on_the_host_device)


# ---- On a GPU ----


@pytest.fixture
def cuda():
    vramp.numba.install()
    from numba import cuda

    gc.collect()
    vramp.trim()
    yield cuda
    cuda.synchronize()
    vramp.configure(limit=0)


def doubler(cuda):
    @cuda.jit
    def double(x):
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            x[i] *= 2

    return double[1024, 256]


@gpu
def test_a_kernel_and_copies_across_chunks(cuda, numba_kernels):
    import numpy as np

    host = np.arange(12 * MIB, dtype="i4")
    double = doubler(cuda)
    start = vramp.stats().live_bytes
    array = cuda.to_device(host)
    assert vramp.stats().live_bytes == start + host.nbytes
    double(array)
    other = cuda.device_array_like(array)
    other.copy_to_device(array)
    tail = cuda.as_cuda_array(other)[MIB:]
    del array, other
    gc.collect()
    assert vramp.stats().live_bytes == start + host.nbytes
    assert np.array_equal(tail.copy_to_host(), 2 * host[MIB:])
    del tail
    gc.collect()
    assert vramp.stats().live_bytes == start
    assert cuda.device_array(0).copy_to_host().size == 0
    assert cuda.pinned_array(MIB, "u1").nbytes == MIB
    assert vramp.stats().live_bytes == start


@gpu
def test_a_block_is_not_reused_while_a_stream_reads_it(cuda, numba_kernels):
    import numpy as np

    @cuda.jit
    def slow_copy(source, target, naps):
        for _ in range(naps):
            cuda.nanosleep(np.uint32(1_000_000))
        for i in range(cuda.grid(1), source.size, cuda.gridsize(1)):
            target[i] = source[i]

    size = 16 * MIB
    reader, writer = cuda.stream(), cuda.stream()
    copy = cuda.device_array(size, "u1")
    slow_copy[256, 64, reader](copy, copy, 0)
    vramp.configure(limit=vramp.stats().held_bytes + size + 8 * MIB)
    array = cuda.to_device(np.ones(size, "u1"))
    address = array.gpu_data.device_pointer_value
    cuda.synchronize()
    slow_copy[256, 64, reader](array, copy, 500)
    done = cuda.event()
    done.record(reader)
    del array
    assert not done.query()  # a free of this size does not wait
    again = cuda.device_array(size, "u1", stream=writer)
    again.gpu_data.memset(2, stream=writer)
    cuda.synchronize()
    assert abs(again.gpu_data.device_pointer_value - address) < size
    assert (copy.copy_to_host() == 1).all()


@gpu
def test_limit_deferral_and_ipc(cuda):
    vramp.configure(limit=64 * MIB)
    array = cuda.device_array(48 * MIB, "u1")
    free, total = cuda.current_context().get_memory_info()
    assert free == 64 * MIB - vramp.stats().live_bytes <= 16 * MIB < total
    with pytest.raises(vramp.Error, match="no CUDA IPC handle"):
        array.get_ipc_handle()
    with cuda.defer_cleanup():
        del array
        with pytest.raises(MemoryError, match="out of memory on cuda"):
            cuda.device_array(48 * MIB, "u1")
    assert cuda.device_array(48 * MIB, "u1").nbytes == 48 * MIB


def too_late():
    from numba import cuda

    cuda.current_context()
    with pytest.raises(vramp.InstallError, match="too late"):
        vramp.numba.install()
    assert "numba" not in _pool.frameworks


@gpu
def test_too_late(fresh):
    fresh(too_late)


def close_and_reset():
    import numpy as np
    from numba import cuda

    vramp.numba.install()
    array = cuda.to_device(np.ones(1000))
    for factor, close in [(2, cuda.close), (4, lambda: cuda.gpus[0].reset())]:
        cuda.device_array(64 * MIB, "u1")
        assert vramp.stats().held_bytes >= 64 * MIB
        close()
        assert vramp.stats().held_bytes < 64 * MIB
        doubler(cuda)(array)
        assert (array.copy_to_host() == factor).all()


@gpu
def test_close_trims_the_pool_and_keeps_arrays_valid(fresh, numba_kernels):
    fresh(close_and_reset)
