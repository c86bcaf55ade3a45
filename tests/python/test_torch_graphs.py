"""CUDA graphs and other private pools under PyTorch."""

import copy
import gc
import threading

import pytest
from torch_support import MIB, block, small_network

import vramp

pytestmark = pytest.mark.gpu("torch")


def scribble():
    """Eager work that would land on a graph's memory if it could."""
    return [block(size, 255) for size in (512, 4096, 100_000, MIB, 4 * MIB, 20 * MIB) * 3]


def test_p9_a_training_step_replays_between_eager_work(torch):
    eager = small_network()
    graphed = copy.deepcopy(eager)
    batch = torch.zeros(4096, 256, device="cuda")

    def step(network):
        network.zero_grad()
        network(batch).square().mean().backward()
        with torch.no_grad():
            for weights in network.parameters():
                weights -= 0.01 * weights.grad

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(graphed)
    torch.cuda.current_stream().wait_stream(side)
    step(eager)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(graphed)
    for _ in range(100):
        batch.normal_()
        kept = scribble()
        graph.replay()
        step(eager)
        assert all(int(tensor.min()) == 255 for tensor in kept[:6])
    torch.testing.assert_close(list(graphed.parameters()), list(eager.parameters()))


def test_a_graphs_memory_returns_with_its_last_user(torch):
    pool, start = torch.cuda.graph_pool_handle(), vramp.stats().graph_bytes
    graphs, addresses = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            addresses.append(block(64 * MIB, 1).data_ptr())
    assert addresses[0] == addresses[1]
    del graph
    for held in (True, False):
        graphs.pop().replay()
        torch.cuda.empty_cache()
        assert (vramp.stats().graph_bytes - start >= 64 * MIB) == held


def test_p16_separate_graphs_share_nothing(torch):
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        block(MIB, 1)
    with torch.cuda.graph(second):
        kept = block(MIB, 2)
    second.replay()
    first.replay()
    assert kept.unique().tolist() == [2]


def test_p9_forked_streams_and_other_threads_in_a_capture(torch):
    side, beside = torch.cuda.Stream(), torch.cuda.Stream()
    result, graph, eager = block(MIB, 0), torch.cuda.CUDAGraph(), [block(3 * MIB)]
    eager[0].record_stream(side)

    def work_beside():
        with torch.cuda.stream(beside):
            eager[0] = block(200 * MIB, 9)

    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        tensor = block(MIB, 5)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            result.copy_(tensor + block(MIB, 1))
        tensor.record_stream(side)
        del tensor
        thread = threading.Thread(target=work_beside)
        thread.start()
        thread.join()
        block(MIB, 255)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    torch.cuda.synchronize()
    assert result.unique().tolist() == [6] and int(eager[0].min()) == 9
    assert vramp.stats().graph_bytes < 200 * MIB


def test_graphed_callables(torch):
    eager = small_network()
    batch = torch.randn(128, 256, device="cuda", requires_grad=True)
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (batch,))
    for _ in range(5):
        batch = torch.randn(128, 256, device="cuda", requires_grad=True)
        scribble()
        found, expected = (torch.autograd.grad(f(batch).sum(), batch) for f in (graphed, eager))
        torch.testing.assert_close(found, expected)


def test_a_mempool_keeps_its_tensors_apart(torch):
    start, pool = vramp.stats().graph_bytes, torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        address = block(8 * MIB).data_ptr()
        inside = block(8 * MIB, 4)
        assert pool.use_count() == 2
    outside = block(8 * MIB)
    assert inside.data_ptr() == address != outside.data_ptr()
    assert [segment["address"] for segment in pool.snapshot()] == [address]
    del pool
    scribble()
    assert int(inside.max()) == 4
    del inside
    torch.cuda.empty_cache()
    assert vramp.stats().graph_bytes == start


def test_out_of_memory_in_a_capture(torch):
    vramp.configure(limit=vramp.stats().held_bytes + 64 * MIB)
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        kept = block(40 * MIB, 1)
        block(40 * MIB)
    del kept
    gc.collect()
    assert int(block(60 * MIB, 3)[-1]) == 3


def fail_captures():
    import torch

    vramp.torch.install()
    tensor = torch.ones(10, device="cuda")
    for allocate in (True, False):
        with pytest.raises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            if allocate:
                block(MIB, 1)
            torch.cuda.synchronize()
        # PyTorch leaves the failed capture's stream current.
        torch.cuda.set_stream(torch.cuda.default_stream())
        before = vramp.stats().graph_bytes
        kept = block(50 * MIB)
        assert vramp.stats().graph_bytes == before
        vramp.synchronize()
        del kept
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = tensor * 2
    graph.replay()
    assert doubled.tolist() == [2] * 10


def test_a_failed_capture_leaves_the_pool_usable(fresh):
    fresh(fail_captures)
