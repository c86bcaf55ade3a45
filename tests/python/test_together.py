"""PyTorch, CuPy and Numba in one process, on one pool."""

import gc
import itertools

import pytest

import vramp

MIB = 1 << 20
SIZE = 256 * MIB
FRAMEWORKS = ("torch", "cupy", "numba")

pytestmark = pytest.mark.gpu(*FRAMEWORKS)


@pytest.fixture
def all_three():
    for name in FRAMEWORKS:
        getattr(vramp, name).install()
    import cupy
    import torch
    from numba import cuda

    gc.collect()
    vramp.trim()
    yield torch, cupy, cuda
    torch.cuda.synchronize()
    vramp.configure(limit=0)


@pytest.fixture
def make(all_three):
    torch, cupy, cuda = all_three
    return {
        "torch": lambda: torch.empty(SIZE, dtype=torch.uint8, device="cuda"),
        "cupy": lambda: cupy.empty(SIZE, "u1"),
        "numba": lambda: cuda.device_array(SIZE, "u1"),
    }


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(FRAMEWORKS, 2)))
def test_one_reuses_what_another_freed_under_a_limit(all_three, make, first, second):
    torch, cupy, _ = all_three
    vramp.configure(limit=vramp.stats().held_bytes + SIZE * 3 // 2)
    array = make[first]()
    with pytest.raises(torch.OutOfMemoryError if second == "torch" else vramp.OutOfMemoryError):
        make[second]()
    del array
    view = cupy.asarray(make[second]())
    view.fill(5)
    assert (view[-MIB:].get() == 5).all()


def test_held_memory_does_not_double_without_a_limit(make):
    start = vramp.stats().held_bytes
    with vramp.peak() as peak:
        for first, second in itertools.permutations(FRAMEWORKS, 2):
            make[first]()
            make[second]()
    assert peak.bytes == SIZE
    assert peak.peak_held_bytes - start < SIZE * 3 // 2


def test_usual_operations_side_by_side(all_three, numba_kernels):
    import numpy as np

    torch, cupy, cuda = all_three

    @cuda.jit
    def add(a, b, out):
        for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            out[i] = a[i] + b[i]

    host = np.random.default_rng(2).random((1024, 1024))
    with vramp.peak() as peak:
        x = torch.from_numpy(host).cuda()
        product = x @ x
        shared = cupy.from_dlpack(product)
        ordered = cupy.sort((shared @ cupy.asarray(host)).ravel())
        spectrum = cupy.fft.fft(ordered)
        total = cuda.device_array(host.size)
        add[1024, 256](ordered, cuda.as_cuda_array(product.ravel()), total)
        back = torch.as_tensor(total, device="cuda").cpu().numpy()
    expected = np.sort((host @ host @ host).ravel())
    assert np.allclose(back, expected + (host @ host).ravel())
    assert np.allclose(spectrum.get(), np.fft.fft(expected), atol=1e-2)
    assert peak.live_bytes - peak.start_live_bytes >= 6 * host.nbytes
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_record_stream_protects_a_cupy_array_that_pytorch_reads(all_three):
    torch, cupy, _ = all_three
    side = torch.cuda.Stream()
    copy = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    torch.cuda._sleep(1)  # loading a kernel may wait for the device
    vramp.configure(limit=vramp.stats().held_bytes + SIZE * 3 // 2)
    tensor = torch.from_dlpack(cupy.ones(SIZE, "u1"))
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        copy.copy_(tensor)
    tensor.record_stream(side)
    del tensor
    assert not side.query()
    cupy.cuda.alloc(SIZE).memset_async(2, SIZE)
    torch.cuda.synchronize()
    assert (copy.cpu().numpy() == 1).all()


def test_cupy_inside_a_capture_by_pytorch(all_three):
    torch, cupy, _ = all_three

    class Current:
        def __cuda_stream__(self):
            return 0, torch.cuda.current_stream().cuda_stream

    def current():
        if hasattr(cupy.cuda.Stream, "from_external"):
            return cupy.cuda.Stream.from_external(Current())
        return cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream)

    x = cupy.ones(MIB, "f4")
    (x + x) * x  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), current():
        result = (x + x) * x
    assert vramp.stats().graph_bytes >= 2 * x.nbytes
    others = [cupy.full(MIB, 7, "f4") for _ in range(3)]
    x.fill(3)
    graph.replay()
    torch.cuda.synchronize()
    assert (result.get() == 18).all()
    assert all((other.get() == 7).all() for other in others)


def test_closing_numba_leaves_the_others_working(all_three):
    torch, cupy, cuda = all_three
    tensor, array = torch.ones(1000, device="cuda"), cupy.ones(1000, "f4")
    cuda.device_array(1000)
    cuda.close()
    assert ((array + array).get() == 2).all()
    assert (tensor + tensor).sum().item() == 2000
