"""PyTorch's allocator interface on a GPU: statistics, limits, and what is refused."""

import copy
import csv
import os
import pickle
import threading

import pytest
from torch_support import MIB, block, small_network

import vramp

pytestmark = pytest.mark.gpu("torch")


def test_tensors_come_from_the_pool(torch):
    before = vramp.stats().live_bytes
    tensors = [block(size) for size in (1, 513, 40_000, 3 * MIB + 1, 0)]
    assert torch.cuda.get_allocator_backend() == "vramp"
    assert vramp.stats().live_bytes - before == 512 + 1024 + 40_448 + 3 * MIB + 512
    assert all(tensor.data_ptr() % 512 == 0 for tensor in tensors)


def test_devices_as_pytorch_names_them(torch):
    for device in (0, "cuda", torch.device("cuda"), torch.device(0), torch.cuda.device(0)):
        assert vramp.stats(device).device == "cuda:0"


def test_statistics_are_exact(torch):
    start = torch.cuda.memory_allocated()
    small, large = block(100), block(5 * MIB)
    del small
    now = torch.cuda.memory_stats()
    assert torch.cuda.memory_allocated() - start == 5 * MIB
    assert torch.cuda.max_memory_allocated() - start == 5 * MIB + 512
    assert now["requested_bytes.small_pool.freed"] == 100
    assert now["allocated_bytes.large_pool.allocated"] == 5 * MIB
    assert (now["allocation.all.allocated"], now["allocation.all.freed"]) == (2, 1)
    assert torch.cuda.memory_reserved() == vramp.stats().held_bytes >= 5 * MIB
    assert torch.accelerator.memory_allocated() == torch.cuda.memory_allocated()
    assert "Allocated memory" in torch.cuda.memory_summary()
    segments = {segment["address"]: segment for segment in torch.cuda.memory_snapshot()}
    assert segments[large.data_ptr()]["blocks"][0]["requested_size"] == 5 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() - start == 5 * MIB


def test_empty_cache_gives_memory_to_the_driver(torch):
    start = torch.cuda.memory_reserved()
    block(512 * MIB, 1)
    assert torch.cuda.memory_reserved() >= 512 * MIB
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == start
    assert torch.cuda.max_memory_reserved() >= 512 * MIB


def test_out_of_memory_is_pytorchs_own_error_and_passes(torch):
    vramp.torch.install(limit="64MiB")
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda device, size, *_: seen.append(size))
    kept = block(40 * MIB, 1)
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory.*limit 64.00 MiB"):
        block(40 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 61)
    assert seen == [40 * MIB, 1 << 61] and torch.cuda.memory_stats()["num_ooms"] == 2
    assert int(kept[:100].sum()) == 100


def test_p1_scattered_free_memory_serves_one_tensor(torch):
    vramp.configure(limit=torch.cuda.memory_reserved() + 200 * MIB)
    tensors = [block(16 * MIB, i) for i in range(12)]
    del tensors[::2]
    whole = block(96 * MIB, 200)
    assert vramp.stats().views > 0
    assert [int(tensor[-1]) for tensor in tensors] == list(range(1, 12, 2))
    assert int(whole[0]) == int(whole[-1]) == 200


def test_the_memory_fraction_is_a_limit(torch):
    fraction = 256 * MIB / torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(fraction)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction)
    block(200 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(300 * MIB)
    torch.cuda.set_per_process_memory_fraction(1.0)
    block(300 * MIB)


def test_a_step_over_the_limit_spills_and_gives_the_same_bits(torch):
    def step():
        network = small_network()
        network(torch.randn(65536, 256, device="cuda")).square().mean().backward()
        return [weights.grad.cpu() for weights in network.parameters()]

    with vramp.peak() as needed:
        expected = step()
    vramp.configure(limit=needed.peak_live_bytes / 1.2)
    with pytest.raises(torch.OutOfMemoryError):
        step()
    vramp.torch.install(spill="1GiB")
    assert all(map(torch.equal, step(), expected))
    assert vramp.stats().peak_spilled_bytes > 0


@pytest.mark.parametrize("limit", [0, "150MiB"])
def test_cudnn_benchmark_finds_a_plan(torch, limit):
    vramp.configure(limit=limit)
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(64, 64, 5, padding=2)
    images = torch.randn(16, 64, 72 if limit else 70, 70)
    expected = convolution(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        result = convolution.cuda()(images.cuda())
        result.sum().backward()
    torch.testing.assert_close(result.cpu(), expected, atol=1e-3, rtol=1e-3)


def test_raw_blocks_and_copies_of_storage(torch):
    start = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() - start == 1024
    torch.cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)
    tensor = torch.arange(1000, device="cuda")
    lazy = tensor._lazy_clone().add_(1)
    for other in (lazy - 1, copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert torch.equal(other, tensor)
    tensor.untyped_storage().resize_(0)
    assert tensor.untyped_storage().nbytes() == 0


def test_threads_share_the_pool(torch):
    start, wrong = torch.cuda.memory_allocated(), []

    def work(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            for i in range(300):
                tensor = block(1 << i % 24, value)
                if int(tensor[-1]) != value:
                    wrong.append(value)

    threads = [threading.Thread(target=work, args=(value,)) for value in range(1, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and torch.cuda.memory_allocated() == start
    assert torch.cuda.memory_stats()["allocation.all.freed"] == 1800


def test_the_profiler_sees_memory(torch):
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        kept = block(7 * MIB)
    used = {event.key: event.device_memory_usage for event in profile.key_averages()}
    assert used["aten::empty"] == kept.numel()


def test_a_tag_covers_the_backward_pass(torch, tmp_path):
    loss = small_network()(torch.randn(64, 256, device="cuda")).sum()
    with vramp.trace(tmp_path / "step.csv"), vramp.tag("backward"):
        loss.backward()
    with open(tmp_path / "step.csv") as file:
        others = [row for row in csv.DictReader(file) if int(row["Thread"]) != os.getpid()]
    assert others and {row["Tag"] for row in others} == {"backward"}


def test_what_cannot_be_done_names_a_way_round(torch):
    from multiprocessing.reduction import ForkingPickler

    import torch.multiprocessing

    with pytest.raises(RuntimeError, match=r"between processes.*tensor\.cpu\(\)"):
        ForkingPickler.dumps(block(10))
    with pytest.raises(RuntimeError, match="vramp.trace"):
        torch.cuda.memory._record_memory_history()
    torch.cuda.memory._record_memory_history(None)
    with pytest.raises(RuntimeError, match="leave out"):
        torch.cuda.caching_allocator_enable(False)


def install_after_a_tensor():
    import torch

    tensor = torch.ones(3, device="cuda")
    with pytest.raises(vramp.InstallError, match="too late.*before the first GPU tensor"):
        vramp.torch.install()
    assert torch.cuda.get_allocator_backend() == "native" and int((tensor + 1).sum()) == 6


def install_after_choosing_a_device():
    import torch

    torch.cuda.set_device(0)
    torch.cuda.set_per_process_memory_fraction(0.125)
    vramp.torch.install()
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.125)
    with torch.cuda.stream(torch.cuda.Stream()):
        # Left alive, and tied to two streams, for the exit.
        torch.kept = torch.ones(1000, device="cuda")
    torch.kept.record_stream(torch.cuda.current_stream())
    assert vramp.stats().live_bytes == 4096


@pytest.mark.parametrize("program", [install_after_a_tensor, install_after_choosing_a_device])
def test_how_late_an_install_may_come(fresh, program):
    fresh(program)
