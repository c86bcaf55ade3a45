"""vramp.dask.map, on worker processes that each have a host device."""

import os
import random
import signal
import sys
import time

import map_support
import pytest
from map_support import noise, np, same, seeds, smooth, spread

import vramp

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
pytest.importorskip("cloudpickle").register_pickle_by_value(map_support)


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_worker_is_killed_midway(client, tmp_path):
    x, parent = noise(96, 80, 60), os.getpid()
    log, fuse = tmp_path / "segments", tmp_path / "fuse"
    fuse.touch()

    def fn(a, segment):
        assert os.getpid() != parent
        if not segment.probe:
            with open(log, "a") as file:
                print(os.getpid(), file=file)
            if len(log.read_text().split()) > 20 and fuse.exists():
                try:
                    fuse.rename(tmp_path / f"killed {os.getpid()}")
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileNotFoundError:
                    pass
        return smooth(a)

    with client.as_current():
        y = vramp.dask.map(fn, x, halo=1, limit="512KiB", device="host", chunks=(32, 40, 60))
        assert y.numblocks == (3, 2, 1) and not log.exists()
        same(y.compute(), smooth(x))
    (killed,) = tmp_path.glob("killed *")
    workers = log.read_text().split()
    assert killed.name.split()[1] in workers and len(set(workers)) > 1
    assert len(workers) > 6 * 4  # each block was split further


def test_exceptions_come_back_from_workers(client):
    def fn(a, segment):
        if segment.origin[0] > 50:
            raise ZeroDivisionError("in a worker")
        return a

    with client.as_current(), pytest.raises(ZeroDivisionError, match="in a worker"):
        vramp.dask.map(fn, noise(100), chunks=20, device="host").compute()


@pytest.mark.gpu("cupy", "torch")
def test_workers_use_their_card():
    x = noise(200, 100, 100)

    def fn(a):
        assert "cuda" in str(a.device).lower()
        return smooth(a)

    with local_cluster(2) as cluster, distributed.Client(cluster):
        for backend in ("cupy", "torch"):
            y = vramp.dask.map(fn, x, halo=1, limit="4MiB", backend=backend, chunks=100)
            same(y.compute(), smooth(x))


@pytest.mark.parametrize("chunks", [None, 7, 1, (13, 50, 2), "auto"])
@pytest.mark.parametrize("halo, reach", [((3, 1), (3, 1)), (None, (0,)), ((None, 2), (0, 2))])
def test_any_chunks_and_several_results(chunks, halo, reach):
    x, w = noise(20, 18, 3), noise(20, 18, dtype="i2")

    def fn(a, table, b):
        return {"spread": spread(a, reach) * table, "stack": np.stack([b, -b])}

    arrays = da.from_array(x, (6, 5, 2)), vramp.whole(da.arange(3, dtype="f4")), w
    got = vramp.dask.map(fn, *arrays, halo=halo, chunks=chunks, limit="32KiB", device="host")
    for key, wanted in fn(x, np.arange(3, dtype="f4"), w).items():
        assert (got[key].shape, got[key].dtype) == (wanted.shape, wanted.dtype)
        same(got[key].compute(), wanted)


def test_segments_are_placed_in_the_whole_work():
    x = noise(2, 30, 40)
    mask, seen = x[0] > 40, np.zeros((30, 40), int)
    mask[:12] = False

    def fn(a, segment):
        same(a, x[segment.box])
        assert segment.job_items == mask.sum()
        seen[segment.box] += segment.core_mask * (not segment.probe)
        return segment.coordinates[0] * 40 + segment.coordinates[1]

    options = {"halo": (..., 2, 2), "mask": da.from_array(mask * 0.5, 9), "limit": "8KiB"}
    y = vramp.dask.map(fn, x, chunks=(1, 10, 15), device="host", **options)
    same(y.compute(scheduler="synchronous"), np.arange(1200).reshape(30, 40) * mask)
    same(seen, mask)


def test_random_blocks_give_the_plain_answer():
    for seed in seeds(25):
        dice = random.Random(seed)
        count = dice.choice([1, 2, 2, 3, 5])
        shape = [dice.randint(1, round(400 ** (1 / count)) + 1) for _ in range(count)]
        reach, chunks = ([dice.randint(low, 2 + 4 * low) for _ in shape] for low in (0, 1))
        x = noise(*shape, dtype="i8", seed=seed)
        mask = x > 30 if count < 5 and dice.random() < 0.6 else None

        def fn(a, reach=reach):
            return np.stack([spread(a, reach), a])

        options = {"halo": (..., *reach), "mask": mask, "chunks": tuple(chunks), "device": "host"}
        with dask.config.set(scheduler="synchronous"):
            got = vramp.dask.map(fn, x, **options).compute()
        same(got, fn(x) * (True if mask is None else mask), f"VRAMP_TEST_SEED={seed}")


def test_a_thin_last_block_has_its_mask_on_the_right_axes():
    def fn(a):
        return np.stack(np.gradient(a))

    x = noise(101, 50)
    same(vramp.dask.map(fn, x, halo=1, mask=x > 50, chunks=50, device="host"), fn(x) * (x > 50))


@pytest.mark.parametrize("chunks", [{0: 20}, {-2: 20}, (20, None)])
def test_chunks_that_are_not_given_stay(chunks):
    y = vramp.dask.map(abs, da.ones((80, 80), chunks=40), halo=0, chunks=chunks, device="host")
    assert y.chunks == ((20,) * 4, (40,) * 2)


def test_the_call_is_as_it_was_when_it_was_made():
    torch = pytest.importorskip("torch", exc_type=ImportError)

    def fn(a, factor):
        assert not torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
        return a.abs() * factor

    factor = np.ones(1, "f4")
    with torch.no_grad(), torch.autocast("cpu"):
        y = vramp.dask.map(fn, torch.ones(90), vramp.whole(factor), chunks=30, device="host")
    factor[0] = 2
    same(y.compute(scheduler="threads"), np.ones(90))


@pytest.mark.filterwarnings("ignore:.*weight_norm:FutureWarning")
def test_a_module_is_as_it_was_when_the_call_was_made():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    net, x = torch.nn.utils.weight_norm(torch.nn.Linear(1, 1, bias=False)), torch.ones(90, 1)
    with torch.no_grad():
        net.weight_v.fill_(1)
        net.weight_g.fill_(2)
        y = vramp.dask.map(net, x, chunks=30, device="host")
        net.weight_g.fill_(3)
    same(y.compute(scheduler="synchronous"), 2 * x)


def test_a_workers_warning_reaches_the_client(client, recwarn):
    x = da.ones((2, 400, 400), chunks=(1, 400, 400))
    with client.as_current():
        vramp.dask.map(np.negative, x, limit="3MiB", device="host").compute()
    deadline = time.monotonic() + 60
    while not any("say so with halo=" in str(each.message) for each in recwarn):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_forgotten_halo_gets_a_warning():
    with pytest.warns(UserWarning, match="depends on the split"):
        vramp.dask.map(smooth, noise(100), chunks=30, device="host")


def test_blocks_are_aligned():
    def pooled(a):
        return np.repeat(spread(a.reshape(-1, 4).sum(1), (1,)), 4)

    x = noise(400, dtype="i8")
    y = vramp.dask.map(pooled, x, halo=3, align=4, chunks=30, limit="4KiB", device="host")
    same(y.compute(), pooled(x))


@pytest.mark.parametrize(
    "fn, arrays, kind, words",
    [
        (np.add, (da.ones(9), da.ones(8)), ValueError, r"arrays\[1\].* has the shape \(8,\)"),
        (np.add, (da.ones(9), 3), TypeError, r"arrays\[1\] is of type int"),
        (abs, (da.ones(9)[da.ones(9) > 0],), ValueError, r"arrays\[0\] has chunks of unknown"),
        (vramp.Sum, (da.ones(9),), ValueError, "result is a total"),
        (np.diff, (da.ones(90, chunks=30),), ValueError, "result has the shape"),
    ],
)
def test_mistakes(fn, arrays, kind, words):
    with pytest.raises(kind, match=words):
        vramp.dask.map(fn, *arrays, device="host")


def without_dask():
    sys.modules["dask"] = None
    with pytest.raises(vramp.InstallError, match="Dask"):
        vramp.dask.map(abs, noise(9))


def test_without_dask(fresh):
    fresh(without_dask)
