"""Mistakes name their array, and the function's own exceptions arrive as they were raised."""

import os
import signal
import sys
import threading
import time
import traceback

import pytest
from map_support import noise, np, same

import vramp

X = noise(60, 8)


def add(first, second):
    return first + second


@pytest.mark.parametrize(
    "arrays, options, kind, words",
    [
        ((X, [1, 2]), {}, TypeError, r"arrays\[1\] \(second\) is of type list.*vramp.whole"),
        ((2.0, X), {}, TypeError, r"arrays\[0\] \(first\) is of type float"),
        ((X, X[:50]), {}, ValueError, r"arrays\[1\] \(second\) has the shape \(50, 8\).*axis 0"),
        ((X, X[:, :3]), {"halo": 1}, ValueError, r"arrays\[1\].*axis 1"),
        ((X, X[0]), {"halo": (1, 1)}, ValueError, r"arrays\[1\].*halo names 2 axes"),
        ((X, np.array(1.0)), {}, ValueError, r"arrays\[1\].*shape \(\)"),
        ((X, X.astype(object)), {}, TypeError, r"arrays\[1\].*dtype object"),
        ((X, np.ma.array(X)), {}, TypeError, r"arrays\[1\].*masked array"),
        ((X, vramp.whole(X.astype(object))), {}, TypeError, r"arrays\[1\].*dtype object"),
        ((vramp.whole(X), vramp.whole(X)), {}, ValueError, "no array to split"),
        ((X, X), {"halo": -1}, ValueError, "halo holds -1"),
        ((X, X), {"halo": 1.5}, TypeError, "halo takes"),
        ((X, X), {"halo": ((1, 2), 0)}, TypeError, "halo takes"),
        ((X, X), {"align": 0}, ValueError, "align holds 0"),
        ((X, X), {"align": (2, 2, 2)}, ValueError, "align has 3 entries"),
        ((X, X), {"mask": X.T > 0}, ValueError, r"mask has the shape \(8, 60\).*\(60, 8\)"),
        ((X, X), {"mask": X.astype("U1")}, TypeError, "mask has the dtype"),
        ((X, X), {"mask": [True]}, TypeError, "mask is of type list"),
        ((X, X), {"out": X[:9].copy()}, ValueError, r"out has the shape \(9, 8\), but result"),
        ((X, X), {"out": X.astype("f8")}, TypeError, "out has the dtype float64, but result"),
        ((X, X), {"out": np.broadcast_to(X, X.shape)}, ValueError, "out is read-only"),
        ((X, X), {"out": (X.copy(), X.copy())}, ValueError, r"out\[1\] has no result"),
        ((X, X.copy()), {"out": X[::-1]}, ValueError, r"out overlaps arrays\[0\]"),
        ((X, X), {"out": X}, ValueError, "only once"),
        ((X, X), {"out": []}, ValueError, "out is empty"),
        ((X, X), {"limit": "much"}, ValueError, "limit"),
        ((X, X), {"backend": "jax"}, ValueError, "backend"),
        ((X, X), {"backend": "cupy"}, ValueError, 'cannot work on the device "host"'),
        ((X, X), {"progress": "yes"}, TypeError, "progress"),
    ],
)
def test_the_callers_mistakes(arrays, options, kind, words):
    with pytest.raises(kind, match=words):
        vramp.map(add, *arrays, device="host", **options)
    same(X, noise(60, 8))


def test_one_file_mapped_twice_is_an_overlap(tmp_path):
    np.save(tmp_path / "x.npy", X)
    given, out = (np.load(tmp_path / "x.npy", mmap_mode=mode) for mode in ("r", "r+"))
    with pytest.raises(ValueError, match=r"out overlaps arrays\[0\]"):
        vramp.map(abs, given[10:40], out=out[30:], device="host")
    same(vramp.map(abs, given[:30], out=out[30:], device="host"), X[:30])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exceptions have no notes")
def test_a_librarys_complaint_of_shapes_is_told_what_was_given():
    with pytest.raises(ValueError, match=r"(?s)broadcast.*arrays\[1\] \(second\) as \(5,\)"):
        vramp.map(add, noise(90, 90), noise(90), device="host")


def later(first, then):
    return lambda a, segment: first(a) if segment.probe else then(a)


@pytest.mark.parametrize(
    "fn, kind, words",
    [
        (lambda a: None, TypeError, "result is None"),
        (lambda a: (), ValueError, "no array"),
        (lambda a: (a, "text"), TypeError, r"result\[1\] is of type str"),
        (lambda a: {"mean": a.mean()}, TypeError, r"result\['mean'\] is one number.*vramp.Sum"),
        (lambda a: (a, a[1:]), ValueError, r"result\[1\] has the shape"),
        (lambda a: a.sum(0), ValueError, "result has the shape"),
        (lambda a: vramp.Sum(a * 1j), TypeError, "result is a total of complex"),
        (later(lambda a: a, lambda a: a[:, 1:]), ValueError, "result has the shape .* should be"),
        (later(lambda a: a, lambda a: a > 0), TypeError, "result has the dtype bool"),
        (later(lambda a: a, lambda a: (a, a)), ValueError, "one result at first, and now a tuple"),
        (later(lambda a: a, vramp.Sum), TypeError, "result is not the same kind"),
    ],
)
def test_the_functions_mistakes(site, fn, kind, words):
    with pytest.raises(kind, match=words):
        site.map(fn, X)


def test_a_dtype_that_the_backend_lacks(torch_site):
    with pytest.raises(TypeError, match=r"arrays\[0\] \(a\) has the dtype <U1.*\"torch\" lacks"):
        torch_site.map(lambda a: a, X.astype("U1"))


class Peculiar(Exception):
    pass


@pytest.mark.parametrize("kind", [Peculiar, KeyboardInterrupt, SystemExit, StopIteration])
@pytest.mark.parametrize("where", ["trial", "probe", "run", "progress"])
def test_exceptions_arrive_intact(site, kind, where):
    error, calls = kind("the message"), []

    def failing(a, segment):
        calls.append(segment.probe)
        if {"trial": True, "probe": len(calls) == 3, "run": calls.count(False) == 3}.get(where):
            raise error
        return a

    def progress(*_):
        if where == "progress":
            raise error

    live, threads = vramp.stats(site.device).live_bytes, threading.active_count()
    with pytest.raises(kind) as caught:
        site.map(failing, noise(9000), limit="16KiB", progress=progress)
    assert caught.value is error and error.__context__ is None and error.args == ("the message",)
    frame = list(traceback.walk_tb(error.__traceback__))[-1][0]
    assert frame.f_code.co_name == ("progress" if where == "progress" else "failing")
    vramp.trim()
    if where != "progress":
        assert site.get(frame.f_locals["a"]).max() < 100  # as a debugger would
    assert calls.count(False) <= 3 and threading.active_count() <= threads + 1
    assert not hasattr(error, "__notes__")
    assert site.replaced or vramp.stats(site.device).live_bytes == live


def test_j7_a_failure_leaves_no_plausible_result(site):
    def fn(a, segment):
        if not segment.probe and segment.origin[0] > 4000:
            raise Peculiar
        return a + 1

    out = np.zeros(9000, "f4")
    with pytest.raises(Peculiar):
        site.map(fn, noise(9000), limit="16KiB", out=out)
    assert np.isnan(out[:4000]).all() and not np.nan_to_num(out).any()


def interrupt_at_all_times():
    """Wherever the signal lands, the call either raises or gives the whole answer."""
    x, interrupted = noise(40000), 0
    start = time.perf_counter()
    vramp.map(np.sqrt, x, limit="24KiB", device="host")
    length = time.perf_counter() - start
    for step in range(100):
        timer = threading.Timer(length * step / 100, os.kill, (os.getpid(), signal.SIGINT))
        try:
            timer.start()
            same(vramp.map(np.sqrt, x, limit="24KiB", device="host"), np.sqrt(x))
            timer.join()
            time.sleep(0.2)
        except KeyboardInterrupt as error:
            interrupted += "_map" in "".join(traceback.format_tb(error.__traceback__))
        timer.join()
    assert interrupted > 10 and vramp.stats("host").live_bytes == 0
    same(vramp.map(np.sqrt, x, limit="24KiB", device="host"), np.sqrt(x))


def test_ctrl_c(fresh):
    assert "callback" not in fresh(interrupt_at_all_times).stderr
