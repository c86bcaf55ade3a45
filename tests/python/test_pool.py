"""The package's own calls, on the host device."""

import copy
import csv
import ctypes
import errno
import gc
import os
import pickle
import re
import subprocess
import sys
import threading
from dataclasses import fields

import pytest

import vramp
from vramp import _library

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool(monkeypatch):
    monkeypatch.setenv("VRAMP_DEVICE", "host")
    monkeypatch.setattr(vramp._pool, "frameworks", {})
    yield
    gc.collect()
    vramp.trim(device="host")
    vramp.configure(limit=0, spill=0, slack=0)
    assert vramp.stats(reset_peaks=True).held_bytes == 0


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_structs_are_those_of_the_headers():
    structs = {
        "vramp_device_info": _library.DeviceInfo,
        "vramp_pool_stats": _library.PoolStats,
        "vramp_peak_report": _library.PeakReport,
        "vramp_shared_options": _library.SharedOptions,
    }
    facts = [f"sizeof({name}) == {ctypes.sizeof(kind)}" for name, kind in structs.items()]
    for name, kind in structs.items():
        facts += [f"offsetof({name}, {f}) == {getattr(kind, f).offset}" for f, _ in kind._fields_]
    for name, value in vars(_library).items():
        if re.match("ERROR_|TRACE_|STREAM_", name):
            facts.append(f"VRAMP_{name} == {value}")
    source = "#include <vramp/vramp.h>\n" + "".join(f'_Static_assert({f}, "");\n' for f in facts)
    command = ["cc", "-fsyntax-only", f"-I{_library.PACKAGE / 'include'}", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    assert [f.name for f in fields(vramp.Stats)][1:] == [f for f, _ in _library.PoolStats._fields_]


def test_a_block_is_counted_and_trimmed():
    with vramp.alloc("3MiB") as block:
        ctypes.memset(block.address, 1, block.nbytes)
        now = vramp.stats()
        assert (now.device, now.live_bytes, now.live_blocks) == ("host", 3 * MIB, 1)
        assert now.held_bytes == now.live_bytes + now.stranded_bytes + now.idle_bytes
    block.free()
    with pytest.raises(vramp.Error, match="freed"):
        _ = block.address
    vramp.trim("100%")
    assert vramp.stats().held_bytes == 4 * MIB
    vramp.trim()
    assert vramp.stats().held_bytes == 0 and vramp.alloc(0).address == 0


def test_a_block_cannot_be_copied():
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(vramp.alloc(1))


def test_dropped_blocks_do_not_pile_up():
    for _ in range(200):
        vramp.alloc("8MiB")
    assert vramp.stats().peak_held_bytes <= 40 * MIB


def test_out_of_memory_is_a_memory_error_with_the_figures():
    vramp.configure(limit="8MiB")
    kept = vramp.alloc("6MiB")
    with pytest.raises(MemoryError, match="asked 4.00 MiB, live 6.00 MiB.*limit 8.00") as caught:
        vramp.alloc("4MiB")
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, vramp.OutOfMemoryError) and str(again) == str(caught.value)
    with pytest.raises(MemoryError):
        vramp.alloc(2**64 - 1)
    vramp.configure(spill="8MiB")
    assert vramp.alloc("4MiB").address != kept.address and vramp.stats().peak_spilled_bytes > 0


def test_p21_garbage_is_collected_before_a_refusal():
    vramp.configure(limit="8MiB")
    gc.disable()
    try:
        cycle = [vramp.alloc("6MiB")]
        cycle.append(cycle)
        del cycle
        assert vramp.alloc("6MiB").address
    finally:
        gc.enable()


@pytest.mark.parametrize("limit", ["64MiB", " 64 mb ", 64 * MIB, 64.0 * MIB + 0.5, "0.0625G"])
def test_sizes_as_people_write_them(limit):
    vramp.configure(limit=limit)
    assert vramp.stats().limit_bytes == 64 * MIB


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("lots", 'limit: "lots" is not a size'),
        ("", "is not a size"),
        (-1, "negative"),
        (2**64, "too large"),
        (0.8, 'write "80%"'),
        (float("nan"), "nan is not a size"),
        (8, "less than one chunk"),
        ("4G\0", "null character"),
    ],
)
def test_a_bad_size_changes_nothing(limit, words):
    vramp.configure(limit="64MiB")
    with pytest.raises(ValueError, match=words):
        vramp.configure(limit=limit, spill="1GiB")
    assert (vramp.stats().limit_bytes, vramp.stats().spill_limit_bytes) == (64 * MIB, 0)


def test_other_bad_arguments():
    with pytest.raises(TypeError, match="spill is a number of bytes"):
        vramp.configure(spill=True)
    with pytest.raises(ValueError, match="keep"):
        vramp.trim("all")
    with pytest.raises(ValueError, match='"cpu" is not a device'):
        vramp.stats("cpu")
    with pytest.raises(vramp.Error, match="cuda:99|driver"):
        vramp.stats(99)
    for name in (3, print):  # the second is a decorator without its parentheses
        with pytest.raises(TypeError, match="a tag is text"):
            vramp.tag(name)
    with pytest.raises(TypeError, match="inside it"):
        vramp.tag("lazy")(lambda: (yield))
    with pytest.raises(TypeError, match="overlap is True or False"):
        vramp.configure(overlap="no")


def test_a_peak_is_exact_and_nests():
    kept = vramp.alloc(1024)
    with vramp.peak() as outer:
        vramp.alloc("5MiB")
        with vramp.peak() as inner:
            blocks = [vramp.alloc(512) for _ in range(3)]
            assert inner.bytes == 1536
            blocks.clear()
    vramp.alloc("9MiB")
    assert (outer.bytes, inner.bytes) == (5 * MIB, 1536)
    assert outer.start_live_bytes == outer.live_bytes == kept.nbytes
    assert outer.peak_held_bytes >= outer.peak_live_bytes == 5 * MIB + 1024


def test_a_peak_survives_an_exception():
    vramp.configure(limit="8MiB")
    with pytest.raises(MemoryError), vramp.peak() as measured:
        vramp.alloc("9MiB")
    assert (measured.bytes, measured.peak_wanted_bytes) == (0, 9 * MIB)


def test_tags_nest_and_reach_other_threads(tmp_path):
    def in_thread(function):
        thread = threading.Thread(target=function, args=(1,))
        thread.start()
        thread.join()

    with vramp.trace(tmp_path / "job.csv") as trace:
        with vramp.tag("outer"):
            with vramp.tag('=1+1,"é"\n'):
                vramp.alloc(1)
            in_thread(vramp.tag("own")(vramp.alloc))
            in_thread(vramp.alloc)
        vramp.alloc(1)
    vramp.alloc(1)
    tags = [row["Tag"] for row in rows(trace.path) if row["Action"] == "allocate"]
    assert tags == ['\'=1+1,"é" ', "own", "outer", ""]


def test_tags_may_end_in_any_order(tmp_path):
    first, second = vramp.tag("first"), vramp.tag("second")
    with vramp.trace(tmp_path / "job.csv") as trace:
        first.__enter__()
        second.__enter__()
        for tag in (first, second):
            tag.__exit__(None, None, None)
            vramp.alloc(1)
    assert [row["Tag"] for row in rows(trace.path)] == ["second", "second", "", ""]


def test_each_rank_has_its_own_trace(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with vramp.trace(tmp_path / "job.csv", rmm_columns=True) as trace:
        vramp.alloc(1)
    assert trace.path == tmp_path / "job.rank1.csv" and len(rows(trace.path)[0]) == 6


def test_a_trace_stops_without_its_object_and_spares_the_next(tmp_path):
    first = vramp.trace(tmp_path / "first.csv")
    vramp.stop_trace()
    with vramp.trace(tmp_path / "second.csv") as second:
        first.stop()
        vramp.alloc(1).free()
    assert (len(rows(first.path)), len(rows(second.path))) == (0, 2)


def test_spill_can_be_turned_off_once_it_is_unused():
    vramp.configure(limit="4MiB", spill="8MiB")
    with vramp.alloc("8MiB"), pytest.raises(vramp.ArgumentError, match="spilled already"):
        vramp.configure(spill=0)
    vramp.configure(spill=0)
    assert vramp.stats().spill_limit_bytes == 0


def test_a_trace_that_cannot_start(tmp_path):
    with pytest.raises(OSError, match="missing/job.csv") as caught:
        vramp.trace(tmp_path / "missing" / "job.csv")
    assert caught.value.errno == errno.ENOENT and isinstance(caught.value, vramp.Error)
    with vramp.trace(tmp_path / "one.csv"), pytest.raises(ValueError, match="traced already"):
        vramp.trace(tmp_path / "two.csv")


def test_a_long_call_lets_other_threads_run():
    """The wait ends only once the main thread has written to a pipe."""
    stream, (reader, writer) = ctypes.c_void_p(), os.pipe()
    device = ctypes.c_void_p(vramp._pool.of("host").device)
    entered = threading.Event()
    read_one = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: os.read(reader, 1))
    assert _library.lib.vramp_stream_create(device, ctypes.byref(stream)) == 0
    assert _library.lib.vramp_stream_call(stream, read_one, None) == 0
    waiter = threading.Thread(target=lambda: (entered.set(), vramp.synchronize("host")))
    waiter.start()
    entered.wait()
    waiter.join(0.2)
    assert waiter.is_alive()
    os.write(writer, b"x")
    waiter.join()
    _library.lib.vramp_stream_close(stream)


def fork_and_exit_with_live_blocks():
    inherited = vramp.alloc("3MiB")
    ctypes.memset(inherited.address, 7, 1)
    with vramp.trace(os.environ["PLACE"]), vramp.tag("kept"), vramp.peak():
        if (child := os.fork()) == 0:
            inherited.free()
            assert vramp.stats().live_bytes == 0
            ctypes.memset(vramp.alloc("3MiB").address, 9, 1)
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert ctypes.string_at(inherited.address, 1) == b"\7"
    sys.left_for_the_exit = inherited


def test_p12_a_child_has_its_own_pool(fresh, tmp_path):
    done = fresh(fork_and_exit_with_live_blocks, env={"PLACE": str(tmp_path / "job.csv")})
    assert len(rows(tmp_path / "job.csv")) == 1
    assert "Exception" not in done.stderr and "Traceback" not in done.stderr


def open_with_a_bad_variable():
    with pytest.raises(ValueError, match="VRAMP_LIMIT"):
        vramp.stats()


def test_a_bad_variable_is_named(fresh):
    fresh(open_with_a_bad_variable, env={"VRAMP_LIMIT": "much"})
