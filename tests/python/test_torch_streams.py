"""Stream order under PyTorch. A stream is held back, so that a wrong reuse is certain to show."""

import ctypes

import pytest
from torch_support import MIB, block, hold_current_stream, load_kernels

import vramp

pytestmark = pytest.mark.gpu("torch")

SIZES = [4096, 64 * MIB]


@pytest.fixture(autouse=True)
def kernels(torch):
    load_kernels()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    vramp.configure(overlap=False)  # or another stream would not be given the bytes at all
    yield
    vramp.configure(overlap=True)


class OwnStream:
    """A stream that PyTorch did not make, and that can be destroyed."""

    def __init__(self, torch):
        self.driver, self.handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert self.driver.cuStreamCreate(ctypes.byref(self.handle), 1) == 0
        self.stream = torch.cuda.ExternalStream(self.handle.value)

    def destroy(self):
        assert self.driver.cuStreamDestroy_v2(self.handle) == 0


def read_late(torch, tensor, result, stream):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        hold_current_stream()
        result.copy_(tensor)


def overwrite(torch, size, stream):
    with torch.cuda.stream(stream):
        return [block(size, 255) for _ in range(70 if size < MIB else 1)]


def fit_only(count, size):
    if size > MIB:
        vramp.configure(limit=vramp.stats().held_bytes + count * size)


def assert_filled(torch, tensor, value):
    torch.cuda.synchronize()
    assert tensor.cpu().unique().tolist() == [value]


@pytest.mark.parametrize("size", SIZES)
def test_p5_another_stream_takes_freed_memory_in_order(torch, size):
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    fit_only(2, size)
    with torch.cuda.stream(first):
        result, tensor = block(size), block(size, 7)
        read_late(torch, tensor, result, first)
        del tensor
    overwrite(torch, size, second)
    assert not first.query()
    assert_filled(torch, result, 7)


@pytest.mark.parametrize("size", SIZES)
def test_a_side_stream_does_not_wait_for_the_main_ones_work(torch, size):
    vramp.configure(overlap=True)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    hold_current_stream()
    overwrite(torch, size, main)
    overwrite(torch, size, side)
    side.synchronize()
    assert not main.query()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_p6_record_stream_protects_a_block_and_delays_nobody(torch, size, external):
    reader = OwnStream(torch).stream if external else torch.cuda.Stream()
    result, tensor = block(size), block(size, 7)
    tensor[100:].record_stream(reader)  # before the work, which counts too
    read_late(torch, tensor, result, reader)
    del tensor
    now = torch.cuda.memory_stats()
    assert now["active_bytes.all.current"] - now["allocated_bytes.all.current"] == size
    overwrite(torch, size, torch.cuda.current_stream())
    torch.cuda.current_stream().synchronize()
    assert not reader.query()
    assert_filled(torch, result, 7)
    assert vramp.stats().live_bytes == torch.cuda.memory_allocated()


def test_a_recorded_block_serves_when_nothing_else_fits(torch):
    reader, size = torch.cuda.Stream(), 64 * MIB
    fit_only(2, size)
    result, tensor = block(size), block(size, 7)
    read_late(torch, tensor, result, reader)
    tensor.record_stream(reader)
    del tensor
    block(size, 255)
    assert_filled(torch, result, 7)


def test_p7_recorded_blocks_come_back(torch):
    reader = torch.cuda.Stream()
    for _ in range(500):
        block(8 * MIB).record_stream(reader)
        reader.synchronize()
    assert torch.cuda.max_memory_reserved() <= 64 * MIB


@pytest.mark.parametrize("size", SIZES)
def test_a_block_is_safe_on_the_stream_that_frees_it(torch, size):
    maker, third = torch.cuda.Stream(), torch.cuda.Stream()
    fit_only(2, size)
    with torch.cuda.stream(maker):
        result, tensor = block(size), block(size, 7)
    read_late(torch, tensor, result, torch.cuda.current_stream())
    del tensor
    overwrite(torch, size, third)
    assert_filled(torch, result, 7)


@pytest.mark.parametrize("size", SIZES)
def test_p8_a_tensor_may_outlive_its_external_stream(torch, size):
    own = OwnStream(torch)
    fit_only(2, size)
    with torch.cuda.stream(own.stream):
        result, tensor = block(size), block(size, 7)
    read_late(torch, tensor, result, own.stream)
    own.destroy()
    del tensor
    overwrite(torch, size, OwnStream(torch).stream)
    assert_filled(torch, result, 7)


def test_record_stream_accepts_foreign_memory(torch):
    class Foreign:
        def __init__(self, address):
            self.__cuda_array_interface__ = {
                "shape": (1024,),
                "typestr": "|u1",
                "data": (address, False),
                "version": 3,
            }

    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(1024)) == 0
    tensor = torch.as_tensor(Foreign(address.value), device="cuda").fill_(3)
    tensor.record_stream(torch.cuda.Stream())
    assert_filled(torch, tensor, 3)
    assert driver.cuMemFree_v2(address) == 0
