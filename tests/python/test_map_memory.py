"""Peaks, limits, and running out of memory."""

import tracemalloc

import pytest
from map_support import noise, np, same, smooth

import vramp

MIB = 1 << 20


def five_copies(a):
    copies = [a + k for k in range(4)]
    return copies[0] + copies[3]


def test_the_peak_is_predicted_and_keeps_to_the_limit(site):
    x = noise(4 * MIB)
    y, report = site.map(five_copies, x, limit="16MiB", report=True)
    same(y, five_copies(x))
    assert report.details["devices"][0]["model"]["item_bytes"] == pytest.approx(24, rel=0.01)
    assert 13 * MIB < report.peak_bytes <= report.budget_bytes == 16 * MIB
    assert report.predicted_peak_bytes == pytest.approx(report.peak_bytes, rel=0.01)


def test_numpys_peak_is_the_one_that_tracemalloc_sees():
    x = noise(4 * MIB)
    out, buffers = np.empty_like(x), vramp.peak("host")
    vramp.map(abs, x[:9], device="host")
    tracemalloc.start()
    try:
        with buffers as pool:
            _, report = vramp.map(
                five_copies, x, limit="16MiB", device="host", out=out, report=True
            )
        _, traced = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert traced + pool.bytes == pytest.approx(report.peak_bytes, rel=0.02)


def test_arrays_that_were_counted_can_be_resized_and_outlive_the_call():
    kept = []

    def fn(a):
        kept.append(np.zeros(10, int))
        kept[-1].resize(100_000, refcheck=False)
        return a

    report = vramp.plan(fn, noise(9), device="host")
    assert report.predicted_peak_bytes >= 800_000 and not kept[0].any()
    kept[0].resize(5, refcheck=False)
    assert kept[0].tolist() == [0] * 5


def test_work_that_fits_many_times_over_is_not_probed(site):
    calls = []
    site.map(lambda a: calls.append(len(a)) or five_copies(a), noise(50000))
    assert len(calls) == 2 and calls[-1] == 50000


@pytest.mark.gpu("torch", "cupy")
@pytest.mark.parametrize("backend", ["torch", "cupy"])
def test_j4_the_other_frameworks_memory_is_counted(backend):
    from conftest import Site

    site, other = Site(backend, "cuda"), Site("cupy" if backend == "torch" else "torch", "cuda")
    other.put(noise(1))

    def fn(a):
        return site.xp.from_dlpack(five_copies(other.xp.from_dlpack(a)))

    y, report = site.map(fn, noise(4 * MIB), limit="16MiB", report=True)
    same(y, five_copies(noise(4 * MIB)))
    assert report.details["devices"][0]["model"]["item_bytes"] == pytest.approx(24, rel=0.01)


def test_arrays_in_cycles_do_not_pile_up(site):
    def fn(a):
        cycle = [a + k for k in range(30)]
        cycle.append(cycle)
        return cycle[3]

    _, report = site.map(fn, noise(MIB), limit="16MiB", report=True)
    assert report.peak_bytes <= 16 * MIB and report.segments < 16


def test_a_limit_that_was_not_kept_gets_a_warning(site):
    def fn(a, segment):
        return a if segment.probe else five_copies(five_copies(a))

    with pytest.warns(UserWarning, match="the peak was .* and the limit 1.00 MiB"):
        site.map(fn, noise(MIB), limit="1MiB")


@pytest.mark.parametrize("shape", [(20000, 100), (2000000,)])
def test_a_large_fixed_cost_is_not_taken_for_growth(site, shape):
    def fn(a):
        site.put(np.empty(12 * MIB, "u1"))
        return a + 1

    report = site.plan(fn, noise(*shape), limit="28MiB" if site.device == "host" else "16MiB")
    assert report.segments < 20


def test_more_frames_never_cost_a_segment_its_cells(monkeypatch):
    def fn(a):
        return a + np.ones((120, *a.shape), a.dtype)[0]

    def overheads():
        x, options = np.zeros((3840, 128), "f4"), {"halo": (32,), "align": 32, "device": "host"}
        limits = range(7900 << 10, 8500 << 10, 100 << 10)
        return np.array([vramp.plan(fn, x, limit=limit, **options).overhead for limit in limits])

    with_more = overheads()
    monkeypatch.setattr("vramp._map.run.CALL_BYTES", 0)
    assert max(with_more / overheads()) < 1.06


def test_few_large_items_are_measured_too(site):
    _, report = site.map(five_copies, noise(12, 64 << 10), limit="4MiB", report=True)
    assert report.peak_bytes <= 4 * MIB


def test_peaks_include_the_backward_pass(torch_site):
    torch = torch_site.xp

    class Hungry(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            return a + 1

        @staticmethod
        def backward(context, gradient):
            return gradient.repeat(50, 1)[0] * 2

    def gradient(a):
        Hungry.apply(a.requires_grad_()).sum().backward()
        return a.grad

    y, report = torch_site.map(gradient, noise(MIB), limit="32MiB", report=True)
    assert (y == 2).all() and report.details["devices"][0]["model"]["item_bytes"] > 200
    assert 24 * MIB < report.peak_bytes <= 32 * MIB


def test_j2_a_plan_is_the_report_without_the_run(site):
    x, out, items = noise(200, 100, 100), np.zeros((200, 100, 100), "f4"), []

    def fn(a, segment):
        items.append(segment.probe and int(np.prod(a.shape)))
        return smooth(a)

    plan = site.plan(fn, x, halo=1, limit="8MiB", out=out)
    assert all(items) and sum(items) < x.size / 4 and not out.any()
    assert plan.peak_bytes is None and plan.rounds == 0
    _, report = site.map(fn, x, halo=1, limit="8MiB", report=True)
    assert (plan.segments, plan.predicted_peak_bytes) == (
        report.segments,
        report.predicted_peak_bytes,
    )


def test_j6_a_plan_for_more_than_the_ram():
    x = np.broadcast_to(np.float32(1), (1 << 14,) * 3)
    assert vramp.plan(smooth, x, halo=1, limit="64MiB", device="host").segments > x.nbytes >> 26


def shortages(site):
    yield MemoryError()
    yield RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")
    if site.backend == "torch":
        yield site.xp.OutOfMemoryError("no room")


def test_j1_running_out_splits_the_segment_and_redoes_no_other(site):
    x = noise(20000)
    for error in shortages(site):
        done = np.zeros(len(x), int)

        def fn(a, segment, error=error, done=done):
            if 15000 in range(len(x))[segment.box[0]] and len(a) > 100:
                raise error
            done[segment.box] += not segment.probe
            return a * 2

        y, report = site.map(fn, x, limit="64KiB", report=True)
        same(y, x * 2)
        assert report.retries > 2 and (done == 1).all()


def test_a_request_that_the_allocator_really_refuses(site):
    x = noise(20000)

    def fn(a):
        if len(a) > 3000:
            a.new_empty(1 << 50) if site.backend == "torch" else site.xp.empty(1 << 50)
        return a * 2

    y, report = site.map(fn, x, report=True)
    same(y, x * 2)
    assert report.retries


def test_j3_nothing_fits(site):
    calls = []

    def hopeless(a):
        calls.append(len(a))
        raise MemoryError("never enough")

    with pytest.raises(vramp.OutOfMemoryError, match="never enough") as caught:
        site.map(hopeless, noise(5000))
    assert calls[-1] == 1 and len(calls) < 5 and type(caught.value.__cause__) is MemoryError
    with pytest.raises(vramp.OutOfMemoryError, match=r"needs 37044 bytes"):
        site.map(hopeless, noise(50, 50, 50), halo=10, limit="16KiB")
    with pytest.raises(vramp.OutOfMemoryError, match=r"needs at least .*\(\d+ bytes\)"):
        site.map(five_copies, noise(50, 50, 50), halo=10, limit="100KiB")
    with pytest.raises(vramp.OutOfMemoryError, match=r"arrays\[1\].*need 40000 bytes"):
        site.map(min, noise(9), vramp.whole(noise(10000)), limit="16KiB")


def test_j1_what_the_function_keeps_is_counted(site):
    x, kept = noise(MIB), []

    def fn(a, segment):
        if not segment.probe:
            kept.append(a[: len(a) // 4] + 1)
        return five_copies(a)

    y, report = site.map(fn, x, limit="4MiB", report=True)
    same(y, five_copies(x))
    assert report.details["devices"][0]["kept_bytes"] == pytest.approx(MIB, rel=0.05)
    assert report.segments > report.planned_segments and report.peak_bytes < 4.1 * MIB


@pytest.mark.gpu("torch", "cupy")
@pytest.mark.parametrize("backend", ["torch", "cupy"])
def test_work_of_three_times_the_card_beside_a_full_cache(backend):
    from conftest import Site

    site, x = Site(backend, "cuda"), noise(1 << 24)
    import torch

    torch.cuda.empty_cache()  # of other tests
    vramp.trim()
    site.map(abs, x[:9])
    card = vramp.stats("cuda").limit_bytes
    each = 3 * card // x.nbytes

    def scratch(a, count):
        return a.new_empty(count) if backend == "torch" else site.xp.empty(count, "f4")

    def fn(a):
        big = scratch(a, len(a) * each)
        big[-len(a) :] = a
        return big[-len(a) :] * 2

    scratch(site.put(x[:1]), card // 5)
    y, report = site.map(fn, x, report=True)
    same(y, x * 2)
    assert report.retries == 0 and 4 <= report.segments <= 5, str(report)
