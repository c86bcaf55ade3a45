"""The PyTorch adapter without a GPU: compiling it, and its bookkeeping on adapter_rig.cpp.

PyTorch must be installed, but is never imported: its headers and two small libraries are enough.
"""

import ctypes
import os
import random
import signal
import subprocess
import sys
from ctypes import c_void_p
from pathlib import Path

import pytest

import vramp
from vramp import _pool
from vramp._library import PoolStats, lib
from vramp.torch import toolchain

MIB = 1 << 20
RIG = Path(__file__).with_name("adapter_rig.cpp")
BUILD = "from vramp.torch import toolchain as t; print(t.build(t.ADAPTER))"


@pytest.fixture(scope="module")
def pytorch():
    try:
        return toolchain.find()
    except vramp.InstallError as error:
        if os.environ.get("VRAMP_TEST_NEEDS_TORCH"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def compiled(pytorch, tmp_path_factory):
    """Three processes ask at once for an adapter, in a cache with a hard name."""
    cache = tmp_path_factory.mktemp("it's a, $cache")
    settings = {"VRAMP_CACHE": str(cache), "CXX": "c++ -Wall -Wextra -Werror"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", BUILD],
            env={**os.environ, **settings},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for _ in range(3)
    ]
    outputs = [rank.communicate(timeout=600) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 3, outputs
    return settings, outputs


def test_ranks_compile_once(compiled):
    settings, outputs = compiled
    assert sum(errors.count("compiling") for _, errors in outputs) == 1
    (library,) = Path(settings["VRAMP_CACHE"]).glob("*.so")
    assert {path.strip() for path, _ in outputs} == {str(library)}


def test_a_cached_adapter_needs_no_compiler(compiled, monkeypatch):
    monkeypatch.setenv("VRAMP_CACHE", compiled[0]["VRAMP_CACHE"])
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert toolchain.build(toolchain.ADAPTER).exists()


class Rig:
    def __init__(self, late=False):
        self.library = ctypes.CDLL(str(toolchain.build(RIG)), ctypes.RTLD_GLOBAL)
        self.library.rig_problem.restype = ctypes.c_char_p
        self.adapter = ctypes.CDLL(str(toolchain.build(toolchain.ADAPTER)))
        if late:
            self.start()
        assert not self.is_installed() and not self.adapter.vramp_torch_install()
        self.start()
        assert self.is_installed()

    def __getattr__(self, name):
        function = getattr(self.library, f"rig_{name}")
        function.restype = ctypes.c_long

        def call(*numbers):
            result = function(*map(ctypes.c_long, numbers))
            if problem := self.library.rig_problem():
                raise RuntimeError(problem.decode())
            return result

        return call

    def stats(self, gpu=0):
        stats = PoolStats()
        assert lib.vramp_pool_check(c_void_p(self.pool(gpu))) == 0
        lib.vramp_pool_query(self.pool(gpu), stats)
        return stats


def random_use_keeps_exact_statistics():
    rig, draw = Rig(), random.Random(1)
    live, peak = [{}, {}], [0, 0]
    for step in range(5000):
        gpu = draw.randrange(2)
        rig.set_gpu(gpu)
        rig.set_stream(draw.randrange(3))
        if len(live[gpu]) < draw.randrange(60):
            size = draw.randint(1, 1 << draw.randrange(24))
            address = rig.alloc(size)
            assert address % 512 == 0
            assert all(at + n <= address or address + size <= at for at, n in live[gpu].items())
            live[gpu][address] = -(-size // 512) * 512
        elif live[gpu]:
            address = draw.choice(list(live[gpu]))
            if draw.random() < 0.3:
                rig.record_stream(address, draw.randrange(3))
            rig.set_gpu(draw.randrange(2))
            rig.free(address)
            rig.set_gpu(gpu)
            del live[gpu][address]
        if step % 20 == 0:
            rig.pass_events()
        peak[gpu] = max(peak[gpu], sum(live[gpu].values()))
        assert (rig.allocated(), rig.peak()) == (sum(live[gpu].values()), peak[gpu])
        assert rig.active() == rig.stats(gpu).live_bytes if rig.pool(gpu) else not live[gpu]
    for address in [*live[0], *live[1]]:
        rig.free(address)
    rig.empty_cache()
    assert rig.stats(0).held_bytes == rig.stats(1).held_bytes == 0


def p6_a_recorded_block_waits_for_its_event():
    rig = Rig()
    first = rig.alloc(8 * MIB)
    rig.record_stream(first, 1)
    rig.free(first)
    second = rig.alloc(8 * MIB)
    assert second != first and (rig.allocated(), rig.active()) == (8 * MIB, 16 * MIB)
    rig.pass_events()
    assert rig.alloc(8 * MIB) == first
    rig.set_percent(2)  # of 1 GiB, so no third block fits
    rig.record_stream(second, 1)
    rig.free(second)
    assert rig.alloc(8 * MIB) == second
    with pytest.raises(RuntimeError, match="OutOfMemoryError: CUDA out of memory.*limit 20.00 MiB"):
        rig.alloc(8 * MIB)


def a_block_is_safe_on_a_stream_that_only_frees():
    rig, size = Rig(), ctypes.c_size_t(MIB)
    result, block = rig.alloc(MIB), rig.alloc(MIB)
    ctypes.memset(block, 7, MIB)
    reader, writer = (_pool.Pool(rig.pool(0)).stream(rig.handle(n)) for n in (1, 2))
    reading, writing = c_void_p(reader.wrapper), c_void_p(writer.wrapper)
    assert not lib.vramp_stream_call(reading, ctypes.CDLL(None).usleep, c_void_p(200_000))
    assert not lib.vramp_stream_copy(reading, c_void_p(result), c_void_p(block), size)
    rig.set_stream(1)
    rig.free(block)
    rig.set_stream(2)
    assert not lib.vramp_stream_fill(writing, c_void_p(rig.alloc(MIB)), 0, size)
    lib.vramp_pool_synchronize(rig.pool(0))
    assert ctypes.string_at(result, MIB) == b"\7" * MIB


def held_back_blocks_do_not_falsify_figures():
    rig = Rig()
    first, second = rig.alloc(8 * MIB), rig.alloc(8 * MIB)
    _pool.of_gpu = lambda ordinal: _pool.Pool(rig.pool(0))
    settle = rig.adapter.vramp_torch_settle
    _pool.frameworks["torch"] = _pool.Framework(lambda: 0, lambda: settle(1), lambda: settle(0))
    for block in (first, second):
        rig.pass_events()
        rig.record_stream(block, 1)
        rig.free(block)
    assert vramp.stats().live_bytes == 8 * MIB
    with vramp.peak() as peak:
        rig.pass_events()
        rig.alloc(8 * MIB)
    assert peak.bytes == 8 * MIB


def a_late_install_touches_no_device():
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "per_process_memory_fraction:0.5"
    if toolchain.find().version < (2, 10):
        del os.environ["PYTORCH_CUDA_ALLOC_CONF"]
    rig = Rig(late=True)
    assert rig.gpu() == 0 and not rig.pool(0) and not rig.pool(1)
    rig.alloc(1)
    assert (rig.stats().limit_bytes == 512 * MIB) == ("PYTORCH_CUDA_ALLOC_CONF" in os.environ)


def a_private_pools_end_leaves_the_cache():
    rig = Rig()
    rig.free(rig.alloc(16 * MIB))
    rig.begin_pool(1)
    rig.free(rig.alloc(8 * MIB))
    rig.end_pool(1)
    rig.release_pool(1)
    rig.empty_pool(1)
    assert rig.reserved() == 16 * MIB


def a_checkpoint_brings_blocks_back():
    rig = Rig()
    rig.begin_pool(1)
    scratch, small, large = rig.alloc(3 * MIB), rig.alloc(100), rig.alloc(5 * MIB)
    rig.end_pool(1)
    outside = rig.alloc(3 * MIB)
    rig.free(scratch)
    rig.save(1)
    rig.free(small)
    rig.free(large)
    rig.begin_pool(1)
    assert rig.alloc(8 * MIB) == scratch != outside
    assert rig.restore() == 1 and rig.allocated() == 8 * MIB + 512
    assert not rig.pool_has_only(1, large)
    rig.free(small)
    assert rig.pool_has_only(1, large)
    rig.end_pool(1)
    rig.free(large)
    for graph_bytes_left in (True, False):
        rig.release_pool(1)
        rig.empty_cache()
        assert bool(rig.stats().graph_bytes) == graph_bytes_left


def a_rank_touches_only_its_own_device():
    rig = Rig()
    assert rig.reserved() == rig.allocated() == 0
    rig.set_gpu(1)
    block = rig.alloc(MIB)
    rig.empty_cache()
    assert rig.pool(1) and not rig.pool(0)
    before = rig.stats(1).driver_calls
    rig.set_gpu(0)
    rig.admit(1)
    assert rig.stats(1).driver_calls > before
    with pytest.raises(RuntimeError, match=r"between processes.*tensor\.cpu\(\)"):
        rig.share(block)


def p12_a_forked_child_frees_and_cannot_allocate():
    rig = Rig()
    block = rig.alloc(MIB)
    rig.record_stream(block, 1)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            rig.free(block)
            rig.empty_pool(1)
            rig.empty_cache()
            rig.alloc(MIB)
        except RuntimeError as error:
            os._exit(0 if "cannot use CUDA: use the 'spawn'" in str(error) else 1)
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and rig.allocated() == MIB


@pytest.mark.parametrize(
    "program",
    [
        random_use_keeps_exact_statistics,
        p6_a_recorded_block_waits_for_its_event,
        a_block_is_safe_on_a_stream_that_only_frees,
        held_back_blocks_do_not_falsify_figures,
        a_late_install_touches_no_device,
        a_private_pools_end_leaves_the_cache,
        a_checkpoint_brings_blocks_back,
        a_rank_touches_only_its_own_device,
        p12_a_forked_child_frees_and_cannot_allocate,
    ],
)
def test_on_the_rig(compiled, fresh, program):
    fresh(program, env=compiled[0])
