"""CuPy on the pool. All tests of this file share one installation, but for the `fresh` ones."""

import contextlib
import ctypes
import gc
import os
import pickle
import subprocess
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import vramp
from vramp import _pool
from vramp._library import lib

MIB = 1 << 20
gpu = pytest.mark.gpu("cupy")


def on_another_thread(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


# ---- Without a GPU: a fake CuPy on the `host` device ----


class FakeExternalStream:
    def __init__(self, ptr):
        self.ptr = ptr


class FakeStream(FakeExternalStream):
    pass


class FakeMemory:
    def __init__(self, ptr, size, owner, device):
        self.ptr, self.owner = ptr, owner


@pytest.fixture
def fake(monkeypatch):
    """`calls` lists the frees and uses as (name, handle). Handles in `capturing` are refused."""
    pool = _pool.of("host")
    state = types.SimpleNamespace(current=FakeStream(0), calls=[], capturing=set())
    legacy = pool.stream(0)

    def spy(name, stream_at):
        real = getattr(lib, f"vramp_pool_{name}")

        def call(*args):
            args, handle = list(args), None
            if stream_at:
                handle, args[stream_at] = args[stream_at], legacy.wrapper
            if handle in state.capturing:
                raise vramp.CaptureError("capturing")
            if name != "alloc_async":
                state.calls.append((name, handle))
            return real(*args)

        monkeypatch.setattr(lib, f"vramp_pool_{name}", call)

    for name in ("alloc_async", "use", "free_async"):
        spy(name, 2)
    spy("free_unordered", None)
    monkeypatch.setattr(pool, "stream", lambda handle: types.SimpleNamespace(wrapper=handle))
    monkeypatch.setattr(_pool, "of_gpu", lambda ordinal: pool)
    cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(getDevice=lambda: 0),
        get_current_stream=lambda device: state.current,
        Stream=FakeStream,
        UnownedMemory=FakeMemory,
        MemoryPointer=lambda memory, offset: [memory],
    )
    cupy = types.SimpleNamespace(cuda=cuda, get_default_memory_pool=object)
    state.alloc = vramp.cupy._Allocator(cupy)
    start = vramp.stats("host").live_blocks
    yield state
    assert vramp.stats("host").live_blocks == start


def from_external(ptr):
    stream = FakeStream(ptr)
    stream._foreign_stream_ref = object()
    return stream


@pytest.mark.parametrize(
    ("own", "current", "calls"),
    [
        (FakeStream(10), None, [("free_async", 10)]),
        (FakeStream(10), FakeStream(20), [("use", 20), ("free_async", 10)]),
        (FakeStream(2), FakeStream(20), [("use", 20), ("free_async", 2)]),
        (FakeExternalStream(10), None, [("free_async", 10)]),
        (FakeExternalStream(0), FakeStream(20), [("use", 20), ("free_async", 0)]),
        (FakeExternalStream(10), FakeStream(20), [("use", 20), ("free_unordered", None)]),
        (from_external(10), FakeStream(20), [("use", 20), ("free_unordered", None)]),
        # The handle has come back as another stream.
        (from_external(10), FakeStream(10), [("use", 10), ("free_unordered", None)]),
    ],
)
def test_a_free_names_only_streams_that_are_sure_to_exist(fake, own, current, calls):
    fake.current = own
    pointer = fake.alloc(100)
    fake.current = current or own
    del pointer
    assert fake.calls == calls


def test_another_threads_default_stream_is_out_of_reach(fake):
    fake.current = FakeStream(2)
    pointers = on_another_thread(lambda: [fake.alloc(100)])
    on_another_thread(pointers.clear)  # which likely has the same id
    assert fake.calls == [("use", 2), ("free_unordered", None)]


def test_a_stream_outlives_its_block_in_a_dead_cycle(fake):
    class Noisy(FakeStream):
        def __del__(self):
            fake.calls.append("destroyed")

    fake.current = Noisy(10)
    cycle = [fake.current, fake.alloc(100)]
    cycle.append(cycle)
    fake.current = FakeStream(0)
    del cycle
    gc.collect()
    assert fake.calls == [("use", 0), ("free_async", 10), "destroyed"]


def test_blocks_of_another_librarys_capture_are_never_reused(fake):
    before = fake.alloc(100)
    fake.current = FakeStream(10)
    fake.capturing.add(10)
    inside = fake.alloc(100)
    addresses = [before[0].ptr, inside[0].ptr]
    del before, inside
    assert fake.calls == []
    for address in addresses:  # which fails unless they are live
        lib.vramp_pool_free_unordered(_pool.of("host").handle, address)


@pytest.mark.parametrize("fails", [None, "begin", "end"])
def test_the_pool_is_told_of_a_capture(fake, monkeypatch, fails):
    class Stream(FakeStream):
        device_id = 0

        def begin_capture(self):
            if fails == "begin":
                raise KeyError
            self._graph_host_funcargs = []

        def end_capture(self):
            graph, self._graph_host_funcargs = self._graph_host_funcargs, None
            if fails == "end":
                raise KeyError
            return graph

    pool = _pool.of("host")
    monkeypatch.setattr(pool, "stream", lambda handle: _pool.Stream(pool.device, handle))
    vramp.cupy._watch_captures(types.SimpleNamespace(Stream=Stream))
    vramp.alloc(MIB, device="host").free()
    stream, graph = Stream(2), None
    with contextlib.suppress(KeyError):
        stream.begin_capture()
        assert vramp.stats("host").quarantined_bytes == 0
        vramp.alloc(64 * MIB, device="host").free()  # would wait for the device
        assert vramp.stats("host").quarantined_bytes == 64 * MIB
        with pytest.raises(vramp.CaptureError):
            vramp.synchronize("host")
        graph = stream.end_capture()
    vramp.synchronize("host")
    assert fails or len(graph) == 1


@pytest.mark.parametrize("holder", [tuple, lambda pools: dict(enumerate(pools))])
def test_cupys_own_pools_are_emptied(holder):
    class Own:
        held = 5

        def total_bytes(self):
            return self.held

        def free_all_blocks(self):
            self.held = 0

    pools = [Own(), Own()]
    cupy = types.SimpleNamespace(cuda=None, get_default_memory_pool=lambda: [holder(pools)])
    allocator = vramp.cupy._Allocator(cupy)
    assert [allocator.settle(), allocator.settle()] == [True, False]
    assert [pool.held for pool in pools] == [0, 0]


def test_no_bytes_and_negative_bytes(fake):
    assert fake.alloc(0)[0].ptr == 0
    with pytest.raises(OverflowError):
        fake.alloc(-1)
    assert fake.calls == []


def test_a_forked_child_frees_nothing(fake):
    pointer = fake.alloc(100)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads
        child = os.fork()
    if child == 0:
        del pointer
        os._exit(len(fake.calls))
    assert os.waitpid(child, 0)[1] == 0


def test_install_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(_pool, "frameworks", {})
    with pytest.raises(vramp.InstallError, match="CuPy cannot be imported"):
        vramp.cupy.install()
    assert not _pool.frameworks


# ---- The real CuPy, with or without a GPU ----


def install_starts_nothing():
    import cupy

    with cupy.cuda.using_allocator(cupy.get_default_memory_pool().malloc):
        with pytest.raises(vramp.InstallError, match="using_allocator"):
            vramp.cupy.install()
    stock = cupy.cuda.get_allocator()
    with pytest.raises(vramp.ArgumentError):
        vramp.cupy.install(limit="plenty")
    assert cupy.cuda.get_allocator() == stock
    vramp.cupy.install()
    ours = cupy.cuda.get_allocator()
    vramp.cupy.install(limit="1GiB")
    assert cupy.cuda.get_allocator() is ours is not stock
    assert not lib.vramp_shared_pool_at(0)
    with contextlib.suppress(OSError):  # no driver
        context = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        assert not context


def test_install_starts_nothing(fresh):
    pytest.importorskip("cupy")
    fresh(install_starts_nothing)


# ---- On a GPU ----

GATE = r"""
extern "C" __global__ void gate()
{
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < 300000000);
}
"""


@pytest.fixture(scope="module")
def early():
    """Installs, and gives an array from before, with what CuPy's pool held before and after."""
    import cupy

    array = cupy.arange(1000)
    cupy.empty(64 * MIB, "u1")
    before = cupy.get_default_memory_pool().total_bytes()
    vramp.cupy.install()
    return [array], before, cupy.get_default_memory_pool().total_bytes()


@pytest.fixture
def cp(early):
    import cupy

    cupy.fft.config.get_plan_cache().clear()
    gc.collect()
    vramp.trim()
    yield cupy
    cupy.cuda.Device().synchronize()
    vramp.configure(limit=0)


def allow(nbytes):
    vramp.configure(limit=vramp.stats().held_bytes + nbytes)


def hold_back(cp):
    """Stalls the current stream for 0.3 s."""
    cp.RawKernel(GATE, "gate")((1,), (1,), ())


class Foreign:
    """Another library's stream."""

    def __init__(self, cp):
        self.ptr = cp.cuda.runtime.streamCreateWithFlags(1)

    def __cuda_stream__(self):
        return 0, self.ptr

    def wrap(self, cp):
        if hasattr(cp.cuda.Stream, "from_external"):
            return cp.cuda.Stream.from_external(self)
        return cp.cuda.ExternalStream(self.ptr)


@gpu
def test_arrays_from_before_stay_valid_and_cupys_pool_empties(cp, early):
    arrays, before, after = early
    assert after <= before - 64 * MIB
    assert arrays.pop().get().tolist() == list(range(1000))
    vramp.trim()
    assert cp.get_default_memory_pool().total_bytes() == 0


@gpu
def test_usual_operations(cp):
    import numpy as np

    host = np.random.default_rng(1).random((2048, 2048))  # spans several chunks
    start = vramp.stats().live_bytes
    own = cp.get_default_memory_pool().total_bytes()
    x = cp.asarray(host)
    assert vramp.stats().live_bytes == start + host.nbytes
    assert x.data.ptr % 512 == 0
    twice = cp.ElementwiseKernel("float64 a", "float64 b", "b = 2 * a", "twice")
    matrix = host[:256, :256] + 256 * np.eye(256)
    for operation, expected in [
        (cp.fft.fft2, np.fft.fft2(host)),
        (lambda a: cp.sort(a.ravel()), np.sort(host.ravel())),
        (lambda a: a @ a[:, :64], host @ host[:, :64]),
        (twice, 2 * host),
        (cp.sum, host.sum()),
        (lambda _: cp.linalg.inv(cp.asarray(matrix)), np.linalg.inv(matrix)),
    ]:
        with vramp.peak() as peak:
            result = operation(x).get()
        assert np.allclose(result, expected, atol=1e-6)
        assert peak.bytes >= expected.nbytes
    assert cp.get_default_memory_pool().total_bytes() == own
    assert cp.empty(0).data.ptr == 0
    del x
    cp.fft.config.get_plan_cache().clear()
    assert vramp.stats().live_bytes == start


@gpu
@pytest.mark.parametrize("case", ["own", "current", "destroyed", "other thread"])
def test_a_block_is_not_reused_while_a_stream_reads_it(cp, case):
    size = 16 * MIB
    copy = cp.zeros(size, "u1")
    reader, writer = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    hold_back(cp)  # loading a kernel may wait for the device, so do it now
    cp.cuda.Device().synchronize()
    if case == "destroyed":
        foreign = Foreign(cp)
        reader = foreign.wrap(cp)
    elif case == "other thread":
        reader = cp.cuda.Stream.ptds
    allow(size + 8 * MIB)

    def read():
        with cp.cuda.Stream(non_blocking=True) if case == "current" else reader as stream:
            block = cp.cuda.alloc(size)
            block.memset_async(1, size)
            stream.synchronize()
        with reader:
            hold_back(cp)
            copy.data.copy_from_device_async(block, size)
            return [block], reader.record()

    with ThreadPoolExecutor(1) as thread:
        blocks, done = thread.submit(read).result()
        address = blocks[0].ptr
        if case == "destroyed":
            cp.cuda.runtime.streamDestroy(foreign.ptr)
        assert not done.done
        with reader if case in ("current", "other thread") else writer:
            blocks.clear()
        with writer:
            again = cp.cuda.alloc(size)
            again.memset_async(2, size)
        cp.cuda.Device().synchronize()
    assert abs(again.ptr - address) < size
    assert (copy.get() == 1).all()


@gpu
def test_out_of_memory(cp):
    allow(64 * MIB)
    cycle = [cp.empty(48 * MIB, "u1")]
    cycle.append(cycle)
    del cycle
    array = cp.empty(48 * MIB, "u1")  # fits once the cycle is collected
    with pytest.raises(cp.cuda.memory.OutOfMemoryError, match="out of memory on cuda") as caught:
        cp.empty_like(array)
    error = caught.value
    assert isinstance(error, vramp.OutOfMemoryError)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))
    with pytest.raises(MemoryError):
        array.view("f4").sort()  # Thrust's scratch is refused
    vramp.configure(limit=0)
    assert int(cp.ones(5, "i4").sum()) == 5


@gpu
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_graph_keeps_what_it_replays(cp, non_blocking):
    count = 10 * MIB  # of 4 bytes: one unordered free of this size waits for the device
    start = vramp.stats().live_bytes
    x, addend = cp.ones(count, "f4"), cp.ones(count, "f4")
    (x + addend) * x  # compiles, and leaves blocks that were freed on the default stream
    foreign = Foreign(cp)
    with foreign.wrap(cp):
        strays = [cp.empty(count, "f4")]
    block, side = vramp.alloc(64 * MIB), cp.cuda.Stream(non_blocking=True)
    with cp.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        block.free()
        on_another_thread(strays.clear)
        side.wait_event(stream.record())
        with side:
            total = x + addend
        stream.wait_event(side.record())
        result = total * x
        del addend, total
        graph = stream.end_capture()
    cp.cuda.runtime.streamDestroy(foreign.ptr)
    vramp.trim()
    others = [cp.full(count, 7, "f4") for _ in range(3)]
    x.fill(3)
    cp.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert (result.get() == 12).all()
    assert all((other.get() == 7).all() for other in others)
    if hasattr(graph, "host_funcargs"):  # otherwise nothing tells us of the graph's end
        del x, result, others, graph
        vramp.trim()
        assert (vramp.stats().live_bytes, vramp.stats().graph_bytes) == (start, 0)


@gpu
def test_graphs_that_come_and_go_fit_a_limit(cp):
    x = cp.ones(4 * MIB, "f4")
    x + x  # compiles
    allow(2 * x.nbytes)
    with cp.cuda.Stream() as stream:
        for _ in range(10):
            stream.begin_capture()
            for _ in range(10):
                x + x
            stream.end_capture().launch(stream)
    assert vramp.stats().graph_bytes <= 2 * x.nbytes


@gpu
def test_threads_with_their_own_streams(cp):
    start = vramp.stats().live_bytes
    barrier = threading.Barrier(4, timeout=60)

    def work(seed):
        with cp.cuda.Stream(non_blocking=True):
            x = cp.full(100_000 * seed, seed, "f4")
            barrier.wait()
            for _ in range(200):
                x = x + cp.ones_like(x)
            return bool((x.get() == seed + 200).all())

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(1, 5)))
    assert vramp.stats().live_bytes == start


@gpu
def test_a_free_with_another_device_current(cp):
    if cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    start = vramp.stats(1).live_bytes
    with cp.cuda.Device(1), cp.cuda.Stream():
        array = cp.ones(MIB, "u1")
    assert array.device.id == 1
    assert vramp.stats(1).live_bytes == start + MIB
    del array
    assert vramp.stats(1).live_bytes == start
    assert cp.cuda.Device().id == 0


EXIT = """
import os, cupy, vramp
vramp.cupy.install()
inherited = cupy.ones(1000)
if os.fork() == 0:
    del inherited
    os._exit(0)
assert os.wait()[1] == 0
with cupy.cuda.Stream():
    cycle = [cupy.ones(1000)]
cycle.append(cycle)
print(inherited.get().sum())
"""


@gpu
def test_fork_and_exit_are_silent():
    command = [sys.executable, "-W", "ignore", "-c", EXIT]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1000.0\n", "")
