"""vramp.map gives the plain call's answer."""

import collections
import gc
import io
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from map_support import hold_back, noise, np, same, smooth, spread

import vramp

pytestmark = pytest.mark.filterwarnings("error:.*the split")  # no false alarms


def test_the_first_example():
    x = noise(160, 160, 160)

    def along_z(a):
        return spread(a, (1, 0, 0))

    y, report = vramp.map(along_z, x, halo=(1, 0, 0), limit="24MiB", device="host", report=True)
    same(y, along_z(x))
    assert type(y) is np.ndarray and report.segments > 1 and report.peak_bytes <= 24 << 20


def test_the_function_gets_the_backends_arrays(site):
    kinds = set()

    def note(a):
        kinds.add((type(a), str(getattr(a, "device", "cpu"))))
        return a

    _, report = site.map(note, noise(50, 50), report=True)
    example = site.put(noise(1))
    assert kinds == {(type(example), str(getattr(example, "device", "cpu")))}
    assert report.allocator == ("vramp" if site.replaced else site.backend)
    assert ("not replaced" in str(report)) != site.replaced


@pytest.mark.parametrize("halo", [1, 5, 50, (3, 0), (None, 2), (2,), (..., 2)])
def test_j5_halos_are_clipped_and_never_padded(site, halo):
    x = noise(37, 41)
    reach = (halo, halo) if isinstance(halo, int) else (0, 2) if ... in halo else halo

    def fn(a, segment):
        same(site.get(a), x[segment.box])
        return spread(a, reach)

    limit = "64KiB" if halo == 50 else "18KiB"
    y, report = site.map(fn, x, halo=halo, limit=limit, report=True)
    same(y, spread(x, reach))
    assert (report.segments == 1) == (halo == 50)


Pair = collections.namedtuple("Pair", "sum both")


@pytest.mark.parametrize("nest", [tuple, list, Pair._make, lambda v: {"sum": v[0], "both": v[1]}])
def test_several_results_keep_their_nest_and_their_channels(site, nest):
    x, y = noise(30, 40, 3, dtype="int32"), noise(30, 40, seed=1)

    def fn(a, b):
        return nest([a[..., 0] + a[..., 2], site.xp.stack([b, b * 2])])

    got = site.map(fn, x, y, halo=0, limit="32KiB")
    assert type(got) is type(nest([0, 0]))
    first, second = got.values() if isinstance(got, dict) else got
    same(first, x[..., 0] + x[..., 2], strict=True)
    same(second, np.stack([y, y * 2]), strict=True)


@pytest.mark.parametrize("channels", range(1, 12))
def test_a_channel_axis_as_long_as_the_sample_is_told_apart(channels):
    x = noise(500)
    for axis in (0, 1):

        def fn(a, axis=axis):
            return np.stack([a * k for k in range(channels)], axis)

        same(vramp.map(fn, x, limit="8KiB", device="host"), fn(x))


def test_without_a_halo_rows_stay_whole(site):
    x = noise(300, 20, 30)
    y, report = site.map(lambda a: a - a[:, :1, -1:], x, limit="200KiB", report=True)
    same(y, x - x[:, :1, -1:])
    assert report.cut_axes == (0,) and report.segments > 1


def test_a_row_that_does_not_fit_is_cut_if_the_function_allows(site):
    x = noise(2, 300, 200)
    with pytest.warns(UserWarning, match=r"cut along the axes \(0, 1\)"):
        y, report = site.map(lambda a: a - a[..., :1], x, limit="100KiB", report=True)
    same(y, x - x[..., :1])
    assert report.cut_axes == (0, 1)


@pytest.mark.parametrize(
    "fn, dtype",
    [
        (lambda a: a - a[:, :1], "f4"),
        (lambda a: a.cumsum(1), "i8"),
        (lambda a: np.sort(a, 1), "u1"),
        (lambda a: a > a.mean((1, 2), keepdims=True), "u1"),
        (lambda a: a - np.pad(a, ((0, 0), (9, 0), (0, 0)))[:, :-9], "f8"),
    ],
)
def test_a_function_of_rows_is_found_out_on_blank_data(fn, dtype):
    with pytest.raises(vramp.OutOfMemoryError, match="halo= says which axes"):
        vramp.map(fn, np.zeros((2, 60000, 20), dtype), limit="1MiB", device="host")


@pytest.mark.parametrize("least, most", [(0, 3), (1, 4), (0, 0), (3, 3)])
def test_samples_of_labels_stay_within_their_table(least, most):
    labels = np.random.default_rng(0).integers(least, most + 1, (1, 512, 512))
    table = noise(max(most + 1, 2))
    with pytest.warns(UserWarning, match="cut along the axes"):
        same(vramp.map(table.__getitem__, labels, limit="1MiB", device="host"), table[labels])


def test_memory_maps_in_and_out(site, tmp_path):
    x = noise(40, 50, 60, dtype=">f4")
    np.save(tmp_path / "x.npy", np.asfortranarray(x))
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", "f4", x.shape)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert site.map(smooth, mapped, halo=1, limit="256KiB", out=out) is out
    same(np.load(tmp_path / "y.npy"), smooth(x))


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i2", "float16", ">c8", "complex128"])
def test_dtypes(site, dtype):
    x = (noise(70, 30) * (1 + 2j if "c" in dtype else 1) - 40).astype(dtype)
    same(site.map(lambda a: a, x, limit="8KiB"), x)


@pytest.mark.parametrize("dtype", ["U3", "datetime64[s]", [("a", "u1"), ("b", "f8")]])
def test_numpy_takes_any_plain_dtype(dtype):
    x = np.arange(900).astype(dtype)
    same(vramp.map(lambda a: a, x[::-1], limit="4KiB", device="host"), x[::-1], strict=True)


def test_axes_lie_in_memory_as_in_the_original(site):
    x, y = noise(20, 30, 4), np.asfortranarray(noise(20, 30, 4, seed=1))

    def fn(a, b):
        steps = [each.stride() if site.backend == "torch" else each.strides for each in (a, b)]
        assert steps[0][0] >= steps[0][1] >= steps[0][2] and steps[1][0] <= steps[1][2]
        return a + 1, b + 1

    first, second = site.map(fn, x, y, halo=(0, 0), limit="16KiB")
    assert first.flags.c_contiguous and site.map(abs, y, halo=0).flags.f_contiguous
    same(second, y + 1)


def test_in_place(site):
    x = noise(60, 70)
    wanted = smooth(x)
    assert site.map(smooth, x, halo=1, limit="24KiB", out=x) is x
    same(x, wanted)


def test_the_function_may_change_and_keep_its_arguments(site):
    x, kept = noise(200, 30), []

    def fn(a, segment):
        a += 1
        kept[:] = [(a, segment.box)]
        return a

    same(site.map(fn, x, limit="32KiB"), noise(200, 30) + 1)
    same(x, noise(200, 30))
    vramp.trim()
    same(site.get(kept[0][0]), x[kept[0][1]] + 1)


def test_outside_the_mask_is_zero_or_untouched(site):
    x, mask = noise(40, 50, 3), np.zeros((40, 50))
    mask[5:20, 30:], mask[33, 2], mask[0, 0] = 2.5, -1, math.nan
    inside = (np.nan_to_num(mask) != 0)[..., None]

    def fn(a):
        return spread(a, (1, 1))

    same(site.map(fn, x, halo=1, mask=mask, limit="16KiB"), np.where(inside, fn(x), 0))
    out = site.map(fn, x, halo=1, mask=mask, limit="16KiB", out=np.full_like(x, 7))
    same(out, np.where(inside, fn(x), 7))


@pytest.mark.parametrize("halo", [(0,), (0, None)])
def test_a_mask_does_not_crop_an_axis_that_is_kept_whole(site, halo):
    x, mask = noise(40, 30, dtype="i8"), np.zeros((40, 30), bool)
    mask[5:30, 10:20] = True
    same(site.map(lambda a: a.cumsum(1), x, halo=halo, mask=mask), x.cumsum(1) * mask)


def test_axes_that_the_mask_cannot_be_matched_with_are_not_guessed():
    x = noise(3, 40, 50)
    with pytest.raises(ValueError, match="result has the shape .* could be"):
        vramp.map(lambda a: np.stack([a, a, a]), x, halo=2, mask=x > 50, device="host")


def test_a_whole_argument_may_not_be_changed(site):
    def fn(a, shared):
        shared *= 2
        return a

    if site.backend == "cupy":
        pytest.skip("CuPy's arrays can neither be locked nor tell of a change")
    with pytest.raises(ValueError, match=r"read-only|changed arrays\[1\]"):
        site.map(fn, noise(9), vramp.whole(noise(3)))


def test_j5_empty_masks_empty_arrays_and_one_item(site):
    def fn(a):
        return a + 1, vramp.Sum(a), vramp.Min(a)

    x = noise(9, 8)
    y, *totals = site.map(fn, x, mask=np.zeros(x.shape, bool))
    assert not y.any() and y.shape == x.shape and totals == [0, math.inf]
    for shape in ((0, 8), (9, 0)):
        y, *totals = site.map(fn, noise(*shape))
        assert y.shape == shape and totals == [0, math.inf]
    y, *totals = site.map(fn, np.full((1, 1), 3.0), halo=2)
    assert y.tolist() == [[4]] and totals == [3, 3]


def test_whole_arguments(site):
    x, table, token = noise(3000, dtype="int64"), noise(100)[::-1], object()

    def fn(t, a, other):
        assert other is token
        return t[a]

    y, report = site.map(fn, vramp.whole(table), x, vramp.whole(token), limit="16KiB", report=True)
    same(y, table[x])
    assert report.segments > 1 and report.budget_bytes == 16 << 10


@pytest.mark.parametrize("masked", [False, True])
def test_the_segment_tells_coordinates_core_and_count(site, masked):
    x = noise(30, 40)
    mask = x > 30 if masked else np.ones(x.shape, bool)
    seen = np.zeros(x.shape, int)

    def fn(a, *, segment):
        assert segment.job_items == mask.sum() and segment.shape == tuple(a.shape)
        assert (segment.stream is None) == (site.device == "host")
        same(site.get(segment.mask), mask[segment.box])
        if not segment.probe:
            seen[segment.box] += site.get(segment.core_mask)
        row, column = segment.coordinates
        return row * 40 + column

    y, report = site.map(fn, x, halo=2, mask=mask if masked else None, limit="24KiB", report=True)
    same(y, np.arange(1200).reshape(30, 40) * mask)
    same(seen, mask)
    assert report.segments > 1


def test_a_parameter_named_segment_may_be_an_ordinary_one():
    x = noise(10)
    same(vramp.map(lambda segment: segment + 1, x, device="host"), x + 1)
    same(vramp.map(lambda a, segment=2: a * segment, x, device="host"), x * 2)


def test_j10_totals_do_not_depend_on_the_split(site):
    x = (noise(40, 30, 5, dtype="f8") - 50) ** 9
    mask = noise(40, 30) > 20

    def fn(a):
        return vramp.Sum(a), vramp.Min(a), vramp.Max(a), vramp.Sum(a > 0)

    for limit in (None, "100KiB", "40KiB"):
        for options, kept in (({}, x), ({"halo": (1, 2), "mask": mask}, x[mask])):
            wanted = math.fsum(kept.flat), kept.min(), kept.max(), (kept > 0).sum()
            assert site.map(fn, x, limit=limit, **options) == wanted


def test_a_network_with_channels_and_a_batch(torch_site):
    torch = torch_site.xp
    torch.manual_seed(0)
    layers = [
        torch.nn.Conv3d(3, 6, 3, padding=1),
        torch.nn.Tanh(),
        torch.nn.Conv3d(6, 2, 3, padding=1),
    ]
    net = torch.nn.Sequential(*layers).double().to(torch_site.put(noise(1)).device)
    x = noise(2, 3, 20, 24, 28, dtype="f8") / 100
    for halo in ((..., 2, 2, 2), (0, None, 2, 2, 2)):
        y, report = torch_site.map(net, torch.from_numpy(x), halo=halo, limit="3MiB", report=True)
        assert report.segments > 1 and isinstance(y, torch.Tensor)
        np.testing.assert_allclose(y, torch_site.plain(net, x), atol=1e-12)


def test_align_keeps_pooling_in_step(torch_site):
    functions = torch_site.xp.nn.functional
    x = noise(1, 1, 96, 104)

    def fn(a):
        coarse = functions.max_pool2d(functions.max_pool2d(a, 4), 3, 1, 1)
        return a + functions.interpolate(coarse, scale_factor=4)

    y, report = torch_site.map(fn, x, halo=3, align=4, limit="64KiB", report=True)
    same(y, torch_site.plain(fn, x))
    assert report.segments > 4


def test_tensors_in_give_tensors_out_of_any_dtype(torch_site):
    torch = torch_site.xp
    x = torch.from_numpy(noise(50, 60)).bfloat16().T.requires_grad_()
    y = vramp.map(lambda a: a * 2, x, device=torch_site.device, limit="8KiB")
    assert y.dtype == torch.bfloat16 and torch.equal(y, x * 2)
    z = torch.randn(300, dtype=torch.complex64)
    assert torch.equal(torch_site.map(lambda a: a.conj(), z.conj(), limit="4KiB"), z)
    assert torch.equal(torch_site.map(lambda a: a.cpu(), z, limit="4KiB"), z)


def test_the_callers_modes_hold_inside(torch_site):
    torch, modes = torch_site.xp, set()
    with torch.inference_mode():
        torch_site.map(lambda a: modes.add(torch.is_inference_mode_enabled()) or a, noise(99))
    assert modes == {True}


def test_layers_that_depend_on_the_split_get_a_warning():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
    with pytest.warns(UserWarning, match=r"'0', a BatchNorm1d.*\.eval\(\)") as caught:
        vramp.map(net, noise(30, 2, 9), device="host")
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="GroupNorm"):
        vramp.map(torch.nn.GroupNorm(1, 2).eval(), noise(30, 2, 9), device="host")
    with pytest.warns(UserWarning, match="wraps round"):
        net = torch.nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular")
        vramp.map(net, noise(30, 2, 9), device="host")


@pytest.mark.parametrize(
    "fn, halo",
    [
        (smooth, None),
        (lambda a: spread(a, (2, 2)), 1),
        (lambda a: a / a.sum(), 5),
        (lambda a: a > a.max() / 1.3 - a.min() * 50, 0),
    ],
)
def test_a_halo_that_is_plainly_too_small_gets_a_warning(site, fn, halo):
    x = noise(300, 300)
    with pytest.warns(UserWarning, match="result depends on the split"):
        site.map(fn, x, halo=halo, limit="256KiB")
    site.map(fn, x, halo=halo)  # in one segment, all is well


@pytest.mark.parametrize("halo", [None, 0, 3])
def test_a_flip_gets_a_warning(halo):
    with pytest.warns(UserWarning, match="result depends on the split"):
        vramp.map(np.flipud, noise(300, 300), halo=halo, limit="256KiB", device="host")


def test_what_is_left_outside_the_mask_raises_no_alarm():
    x = noise(90, 80)

    def fn(a, segment):
        return np.where(segment.core_mask, a, np.float32(a.size * 100))

    same(vramp.map(fn, x, mask=x > 50, limit="64KiB", device="host"), x * (x > 50))


def test_one_halo_for_all_cuts_short_axes_only_if_it_must(site):
    x = np.asfortranarray(noise(51, 51, 41, 3) + 1)
    y, report = site.map(lambda s: s / s[..., :1], x, halo=0, limit="100KiB", report=True)
    np.testing.assert_allclose(y, x / x[..., :1], rtol=1e-6)
    assert report.cut_axes == (0, 1, 2)
    same(site.map(lambda s: smooth(s[..., 1]), x, halo=1, limit="200KiB"), smooth(x[..., 1]))
    y, report = site.map(smooth, noise(40, 30, 30), halo=1, limit="32KiB", report=True)
    same(y, smooth(noise(40, 30, 30)))
    assert report.cut_axes == (0, 1, 2)


def test_a_function_that_squeezes_gets_no_needless_row_of_one(site):
    x = noise(67, 11, 9)
    same(site.map(lambda a: a[..., :1].squeeze(), x, report=True)[0], x[..., 0])


def test_out_of_the_other_byte_order(site):
    x = noise(50, 60, dtype=">i2")
    same(site.map(smooth, x, halo=1, limit="16KiB", out=np.empty_like(x)), smooth(x))
    same(site.iterate(lambda a: a + 1, x, rounds=2, out=x), noise(50, 60, dtype="i2") + 2)


def test_pytorchs_named_results_keep_their_names(torch_site):
    same(torch_site.map(lambda a: a.max(-1), noise(50, 6)).indices, noise(50, 6).argmax(-1))


@pytest.mark.gpu("torch")
def test_a_module_on_the_cpu_is_copied_to_the_gpu():
    import torch

    net, x = torch.nn.Linear(4, 2).double(), torch.rand(900, 4).double()
    y, report = vramp.map(net, x, report=True)
    assert report.device == "cuda:0" and net.weight.is_cpu and torch.allclose(y, net(x))


@pytest.mark.gpu("torch", "cupy")
@pytest.mark.parametrize("backend", ["torch", "cupy"])
def test_slow_work_on_the_callers_stream_is_waited_for(backend):
    from conftest import Site

    site, x = Site(backend, "cuda"), noise(64, 1 << 16)
    cuda = site.xp.cuda
    stream = cuda.Stream() if backend == "torch" else cuda.Stream(non_blocking=True)

    def slow(a, segment):
        assert segment.stream == stream
        hold_back(stream)
        return a + 1

    with cuda.stream(stream) if backend == "torch" else stream:
        same(site.map(slow, x, limit="16MiB"), x + 1)


def test_progress(site, capsys):
    tqdm = pytest.importorskip("tqdm").tqdm
    x, told = noise(5000), []
    site.map(abs, x, limit="16KiB", progress=lambda *counts: told.append(counts))
    assert len(told) > 3 and told == sorted(told) and told[-1] == (5000, 5000)
    bar = tqdm(file=io.StringIO())
    site.map(abs, x, limit="16KiB", progress=bar)
    assert bar.n == bar.total == 5000
    site.map(abs, x, limit="16KiB")
    assert not capsys.readouterr().err
    site.map(abs, x, limit="16KiB", progress=True)
    assert "100%" in capsys.readouterr().err


def test_nothing_is_left_behind(site):
    x = noise(300, 300)
    site.map(smooth, x, halo=1)
    gc.collect()
    before = vramp.stats(site.device)
    gc.disable()
    try:
        arrays = [weakref.ref(x), weakref.ref(site.map(smooth, x, halo=1, limit="1MiB"))]
        del x
        assert [each() for each in arrays] == [None, None]
    finally:
        gc.enable()
    after = vramp.stats(site.device)
    assert after.live_bytes == before.live_bytes
    assert site.replaced or after.held_bytes == before.held_bytes


def test_calls_may_nest_and_come_from_threads(site):
    x = noise(90, 80)

    def nested(a):
        return vramp.map(smooth, site.get(a), halo=1, device=site.device, backend=site.backend)

    same(site.map(nested, x, halo=1), smooth(x))
    with ThreadPoolExecutor(4) as threads:
        for y in threads.map(lambda _: site.map(smooth, x, halo=1, limit="32KiB"), range(8)):
            same(y, smooth(x))
