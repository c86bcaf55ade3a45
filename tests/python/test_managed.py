"""vramp.managed_array. On the host, NumPy's DLPack import stands in for the device's user."""

import copy
import gc
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from map_support import hold_back, noise, np, same, smooth

import vramp

numpy_writes = pytest.mark.skipif(
    not np.from_dlpack(np.zeros(1)).flags.writeable, reason="this NumPy takes DLPack as read-only"
)


@pytest.fixture(
    params=[
        pytest.param("host", marks=numpy_writes),
        pytest.param("cuda", marks=pytest.mark.gpu("cupy")),
    ]
)
def device(request):
    return request.param


def filled(values, device, **options):
    a = vramp.managed_array(values.shape, values.dtype, device=device, **options)
    a[...] = values
    return a


def there(a):
    if a.device == "host":
        return np.from_dlpack(a)
    import cupy

    return cupy.from_dlpack(a)


def test_both_sides_see_each_others_writes(device):
    a = vramp.managed_array((300, 2000), "i4", device=device)
    assert not a.any() and (a.shape, a.dtype, a.nbytes, len(a)) == ((300, 2000), "i4", 2400000, 300)
    wanted = np.zeros(a.shape, "i4")
    for step in range(1, 5):
        a[step * 50] = wanted[step * 50] = step
        np.asarray(a)[7, step] = wanted[7, step] = -1
        with a.on_device() as same_array:
            there(same_array)[:, ::step] += 3
        wanted[:, ::step] += 3
        assert a[0, 0] == 3 * step
        same(a, wanted)


def test_it_works_as_a_numpy_array(device, tmp_path):
    x = noise(6, 8)
    a = filled(x, device)
    uses = [
        lambda v: v * 2 + v,
        lambda v: v[1:, ::-2].T,
        lambda v: v[[1, 3], 2],
        lambda v: v[v > 50],
        lambda v: v.reshape(2, -1)[1],
        lambda v: v.T.reshape(-1),
        lambda v: v.mean(0),
        lambda v: v.astype(int),
        lambda v: v.view("u1"),
        lambda v: np.concatenate([v, v]),
        lambda v: np.split(v, 2)[1],
        lambda v: v @ v.T,
        lambda v: np.array(v, float),
        lambda v: [row.tolist() for row in v],
        lambda v: list(v[0]),
        lambda v: str(v),
        lambda v: (x[2, 2] in v, -1 in v),
        lambda v: list(bytes(v)),
        lambda v: float(v[1, 1, ...]),
        lambda v: pickle.loads(pickle.dumps(v)),
        lambda v: copy.deepcopy(v[2]),
        lambda v: vramp.map(smooth, v, halo=1, device="host"),
    ]
    results = [use(a) for use in uses]
    with a.on_device():  # which none of them may prevent
        pass
    for use, result in zip(uses, results, strict=True):
        same(result, use(x))
    for v in (a, x):
        v[1:3] += 1
        v[v > 90] = 0
        np.negative(v[4], out=v[5])
        np.add.at(v, (0, 0), 5)
        np.copyto(v[:, 7], v[:, 6])
        v[3].sort()
        v[0, :2].flat = 3
    np.save(tmp_path / "a.npy", a)
    same(np.load(tmp_path / "a.npy"), x)


@pytest.mark.parametrize("shape", [(), 0, (3, 0), 5])
def test_small_shapes(device, shape):
    a = vramp.managed_array(shape, device=device)
    with a.on_device():
        there(a)[...] = 2
    same(np.asarray(a), np.full(shape, 2.0), strict=True)


def test_m1_the_cpu_is_refused_inside_its_own_with(device):
    a = vramp.managed_array(10000, device=device)
    with a[:5000].on_device():
        for use in (np.asarray, np.sum, lambda v: v[3], lambda v: v.fill(1), lambda v: v + 1):
            with pytest.raises(vramp.BusyError, match="on the device"):
                use(a)
        assert "ManagedArray" in str(a)
        a[9000] = 4  # another page
    with a.on_device(mode="read"):
        assert a.sum() == vramp.map(vramp.Sum, a, device="host") == 4
        with pytest.raises(vramp.BusyError):
            a[0] = 1


def map_wrongly(a):
    with pytest.raises(ZeroDivisionError) as in_the_trial:
        vramp.map(lambda part: 1 / 0, a, device="host")
    vramp.map(lambda part, segment: part if segment.probe else in_the_trial / 0, a, device="host")


def test_writes_that_cannot_be_made_are_refused(device):
    a = vramp.managed_array(3, [("x", "i4")], device=device)
    for element in (a[0], next(iter(a))):
        with pytest.raises(ValueError, match="read-only"):
            element["x"] = 5
    with pytest.raises(AttributeError):
        a.shape = (3, 1)
    with pytest.raises(AttributeError):
        a.resize(5)
    a["x"][1] = 5
    assert a.tolist() == [(0,), (5,), (0,)]


def test_another_threads_with_is_not_ones_own(device):
    a = vramp.managed_array(9, device=device)
    with a.on_device(), ThreadPoolExecutor() as threads, pytest.raises(vramp.Error, match="thread"):
        threads.submit(there, a).result()


def test_ctrl_c_at_the_end_of_a_wait_leaves_no_lease(device, monkeypatch):
    from vramp._managed.leases import Lease

    def interrupted(*arguments, acquire=Lease._acquire):
        acquire(*arguments)
        raise KeyboardInterrupt

    a = vramp.managed_array(9, device=device, timeout=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(Lease, "_acquire", interrupted)
        np.asarray(a)
    with a.on_device():
        assert kept.traceback


def test_m1_a_view_keeps_the_array_on_the_cpu(device):
    a = vramp.managed_array(100, device=device)
    for hold in (np.asarray, lambda v: np.asarray(v)[3:].reshape(1, -1)):
        view = hold(a)
        with pytest.raises(vramp.BusyError, match="^a NumPy view"), a.on_device():
            pass
        view[...] = 1
        del view
    cycle = [np.asarray(a)]
    cycle.append(cycle)
    del cycle
    kept = []  # as a notebook keeps a traceback
    for fail in (lambda v: v + np.ones(7), np.linalg.inv, lambda v: v.mean(3), map_wrongly):
        with pytest.raises(Exception) as caught:  # noqa: B017
            fail(a)
        kept.append(caught)
    with a.on_device():
        assert float(there(a).sum()) == 100


@pytest.mark.parametrize("timeout", [100, 0.3])
def test_m1_another_thread_waits_or_gives_up(device, timeout):
    a = vramp.managed_array(100, device=device, timeout=timeout)
    entered, given_up = threading.Event(), threading.Event()

    def hold():
        with a.on_device():
            entered.set()
            given_up.wait(0.3 if timeout > 1 else 100)
            there(a)[:] += 1

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    if timeout < 1:
        with pytest.raises(vramp.BusyError, match="after 0.3 s: in another thread"):
            a[0]
        given_up.set()
        thread.join()
    assert a[0] == 1
    thread.join()


def test_outside_the_with_dlpack_is_refused(device):
    a = vramp.managed_array(10000, device=device)
    with a[:9].on_device(), pytest.raises(vramp.Error, match="within `with array.on_device"):
        there(a)


def test_an_exception_ends_the_lease(device):
    a = vramp.managed_array(9, device=device)
    with pytest.raises(KeyError), a.on_device():
        there(a)[:] = 1
        raise KeyError
    assert a.sum() == 9


def test_overwrite_spares_the_gaps_of_a_view(device):
    a = filled(np.arange(100000.0), device)
    with a[::2].on_device(mode="overwrite") as even:
        there(even)[:] = 0
    same(a, np.arange(100000.0) * (np.arange(100000) % 2))


def test_m2_system_calls_work_on_views(device, tmp_path):
    a = vramp.managed_array(1 << 20, "u1", device=device)
    with a.on_device():
        there(a)[:] = 7
    a.tofile(tmp_path / "a")
    with a.on_device():
        there(a)[:] = 0
    with open(tmp_path / "a", "rb", buffering=0) as file:
        assert file.readinto(np.asarray(a)) == a.size
    assert a.min() == 7


def bad_timing():
    a = vramp.managed_array(16 << 20, "u1", device="host")
    vramp.configure(limit="4MiB")
    with a.on_device():
        late = np.from_dlpack(a)
        with pytest.raises(BufferError):
            np.from_dlpack(a[::-1])
    view = np.asarray(a)[5:]
    if not (child := os.fork()):
        try:
            a.sum()
        except vramp.Error:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    del a
    gc.collect()
    vramp.alloc("4MiB", device="host")
    vramp.trim()
    late[:] = view[:] = 1

    b, entered = vramp.managed_array(9, device="host"), threading.Event()

    def hold_for_good():
        with b.on_device():
            entered.set()
            threading.Event().wait()

    threading.Thread(target=hold_for_good, daemon=True).start()
    entered.wait()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        b.sum()


@numpy_writes
def test_bad_timing_never_kills_the_interpreter(fresh):
    assert "Exception" not in fresh(bad_timing, timeout=50).stderr


@pytest.mark.parametrize(
    "arguments, kind, words",
    [
        ((-1,), ValueError, "negative"),
        ((2.5,), TypeError, "shape"),
        ((3, object), TypeError, "dtype object"),
        (((1 << 40, 1 << 40),), MemoryError, "."),
    ],
)
def test_mistakes(arguments, kind, words):
    with pytest.raises(kind, match=words):
        vramp.managed_array(*arguments, device="host")


def test_m6_memory_comes_back(device):
    for _ in range(200):
        vramp.managed_array(1 << 30, "u1", device=device)[0] = 1


def test_pytorch_on_the_host():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    a = filled(noise(5, 6), "host")
    with a.on_device():
        torch.from_dlpack(a.T)[0] *= 2
    assert a[:, 0].tolist() == (noise(5, 6)[:, 0] * 2).tolist()


# ---- On a GPU ----


@pytest.mark.gpu("cupy", "torch")
@pytest.mark.parametrize("told", ["given", "current", "neither"])
@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_slow_work_on_a_frameworks_stream_is_waited_for(name, told, protocol):
    import cupy
    import torch

    a = filled(np.arange(1 << 20, dtype="i4"), "cuda")
    stream = torch.cuda.Stream() if name == "torch" else cupy.cuda.Stream(non_blocking=True)
    using = torch.cuda.stream(stream) if name == "torch" else stream

    def work():
        if protocol == "dlpack":
            theirs = (torch if name == "torch" else cupy).from_dlpack(a)
        else:
            theirs = torch.as_tensor(a, device="cuda") if name == "torch" else cupy.asarray(a)
        theirs += 1  # compiles it
        hold_back(stream)
        theirs += 1

    if told == "current":
        with using, a.on_device():
            work()
    else:
        with a.on_device(stream if told == "given" else None), using:
            work()
    same(a, np.arange(1 << 20) + 2)


@pytest.mark.gpu("cupy")
def test_outside_the_with_a_gpu_library_is_refused():
    import cupy

    a = vramp.managed_array(9, device="cuda")
    with pytest.raises(vramp.Error, match="within `with array.on_device"):
        cupy.asarray(a)


@pytest.mark.gpu("numba")
def test_numba(numba_kernels):
    from numba import cuda

    @cuda.jit
    def double(values):
        for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
            values[i] *= 2

    a, stream = filled(noise(1 << 20), "cuda"), cuda.stream()
    with a.on_device(stream):
        double[1 << 12, 256, stream](a)
    same(a, noise(1 << 20) * 2)
    with pytest.raises(Exception, match="not on the device"):
        double[1 << 12, 256, stream](a)


def with_pycuda():
    import pycuda.autoprimaryctx  # noqa: F401
    from pycuda import compiler, driver

    source = "__global__ void twice(float *a) { a[blockIdx.x * 256 + threadIdx.x] *= 2; }"
    twice = compiler.SourceModule(source).get_function("twice")
    a, stream = filled(noise(1 << 20), "cuda"), driver.Stream()
    with a.on_device(stream):
        twice(a, block=(256, 1, 1), grid=(1 << 12, 1), stream=stream)
    same(a, noise(1 << 20) * 2)


@pytest.mark.gpu("pycuda")
def test_pycuda(fresh):
    fresh(with_pycuda)


def larger_than_the_limit():
    import cupy

    vramp.configure(limit="64MiB")
    a = filled(np.arange(64 << 20, dtype="i4").reshape(64, -1), "cuda")
    with pytest.raises(vramp.OutOfMemoryError), a.on_device():
        pass
    for start in [*range(0, 64, 2)] * 2:
        with a[start : start + 2].on_device() as window:
            cupy.asarray(window)[...] += 1
    same(a.reshape(-1), np.arange(64 << 20, dtype="i4") + 2)


@pytest.mark.gpu("cupy")
def test_larger_than_the_limit(fresh):
    fresh(larger_than_the_limit)
