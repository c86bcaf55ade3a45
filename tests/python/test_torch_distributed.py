"""torchrun, DistributedDataParallel and DataLoader workers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu("torch")


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("nccl", 1), ("nccl", 2)])
def test_ranks_train_as_without_vramp(tmp_path, backend, ranks):
    import torch

    if backend == "nccl" and torch.cuda.device_count() < ranks:
        pytest.skip("NCCL needs a GPU for each rank")
    settings = {"VRAMP_CACHE": str(tmp_path / "cache"), "VRAMP_TRACE": str(tmp_path / "job.csv")}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    runs = {
        allocator: subprocess.Popen(
            [*torchrun, Path(__file__).with_name("ddp_program.py"), backend, allocator, tmp_path],
            env={**os.environ, **settings, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for allocator in ("native", "vramp")
    }
    try:
        output = {allocator: run.communicate(timeout=150)[0] for allocator, run in runs.items()}
    finally:
        for run in runs.values():
            run.terminate()
    assert [run.returncode for run in runs.values()] == [0, 0], "\n".join(output.values())
    assert output["vramp"].count("vramp: compiling") == 1
    names = [f"job.rank{rank}.csv" for rank in range(ranks)] if ranks > 1 else ["job.csv"]
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == names
    for rank, name in enumerate(names):
        assert f"step of rank {rank}" in (tmp_path / name).read_text()
        assert torch.equal(*(torch.load(tmp_path / f"{kind}{rank}.pt") for kind in runs))
