"""The cases. Each checks its results, and gives its figures as rows."""

import contextlib
import functools
import runpy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import vramp

OVERSIZE = 8  # the input, in limits


@dataclass(frozen=True)
class Row:
    what: str
    figure: float
    target: str = ""
    met: bool = True


class WrongResult(Exception):
    pass


def require(condition: Any, what: str) -> None:
    if not condition:
        raise WrongResult(what)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result  # unmapping it is no part of the work
    return elapsed


def in_turns(repeats: int, *works: Callable[[], object]) -> list[float]:
    times = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def volume(limit: int) -> Any:
    """Random floats, as near a cube as powers of two allow."""
    bits = (OVERSIZE * limit // 4 - 1).bit_length()
    shape = [1 << (bits + 2 - axis) // 3 for axis in range(3)]
    x = np.empty(shape, np.float32)
    tile = np.random.default_rng(0).random(shape[1:], np.float32)
    for z in range(len(x)):
        x[z] = np.roll(tile, (z, 3 * z), (0, 1))
    return x


def smooth(a: Any) -> Any:
    """Seven points; faces stay as they are."""
    out, mid = a.copy(), slice(1, -1)
    inner = out[mid, mid, mid]
    for axis in range(3):
        for side in (slice(None, -2), slice(2, None)):
            inner += a[tuple(side if i == axis else mid for i in range(3))]
    inner /= 7
    return out


def stencil(limit: int, repeats: int) -> list[Row]:
    import cupy

    x = volume(limit)
    slab = limit // (2 * x[0].nbytes) - 2  # the input and the result fill the limit

    def by_hand(out: Any = None) -> Any:
        out = np.empty_like(x) if out is None else out
        for z in range(0, len(x), slab):
            low = max(z - 1, 0)
            part = smooth(cupy.asarray(x[low : z + slab + 1]))
            part[z - low : z - low + slab].get(out=out[z : z + slab])
            del part
        return out

    def mapped(out: Any = None) -> Any:
        options: dict[str, Any] = {"backend": "cupy", "progress": False, "report": True}
        y, report = vramp.map(smooth, x, halo=1, limit=limit, out=out, **options)
        require(report.peak_bytes <= limit, "the stencil went over the limit")
        return y

    out = by_hand()
    require(np.array_equal(mapped(), out), "the stencil differs from the loop's")
    rows = []
    for name, given in (("a new output", None), ("an output in use", out)):
        loop, ours = in_turns(repeats, lambda: by_hand(given), lambda: mapped(given))  # noqa: B023
        rows += [
            Row(f"{name}: the loop, GB/s each way", x.nbytes / loop / 1e9),
            Row(f"{name}: vramp.map, GB/s each way", x.nbytes / ours / 1e9),
            Row(f"{name}: times as fast", loop / ours, "2", loop / ours >= 2),
        ]
    return rows


def network(limit: int, repeats: int) -> list[Row]:
    import torch

    torch.manual_seed(0)
    widths, layers = (1, 32, 32, 32, 1), []
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [torch.nn.Conv3d(before, after, 3, padding=1), torch.nn.ReLU(inplace=True)]
    net = torch.nn.Sequential(*layers[:-1]).cuda().requires_grad_(False)
    halo, x = len(widths) - 1, torch.from_numpy(volume(limit))[None, None]
    reports: list[vramp.Report] = []

    def mapped() -> Any:
        y, report = vramp.map(net, x, halo=halo, limit=limit, progress=False, report=True)
        require(report.peak_bytes <= limit, "the network went over the limit")
        reports.append(report)
        return y

    def fits(side: int) -> bool:
        torch.cuda.reset_peak_memory_stats()
        net(x[..., :side, :side, :side].cuda())
        return bool(torch.cuda.max_memory_allocated() <= limit)

    side = 8
    while fits(side + 8):
        side += 8
    small, calls = x[..., :side, :side, :side].cuda(), 100

    def resident() -> None:
        for _ in range(calls):
            net(small)
        torch.cuda.synchronize()

    kept: list[Any] = []
    first = seconds(lambda: kept.append(mapped()))
    # Across several seams. Another shape may get another algorithm, so the last bits may differ.
    corner, kept_part = (..., *[slice(2 * side)] * 3), (..., *[slice(2 * side - halo)] * 3)
    wanted = net(x[corner].cuda())[kept_part].cpu()
    error = float((kept.pop()[kept_part] - wanted).abs().max() / wanted.abs().max())
    require(error < 2e-3, f"the network differs from the plain call by {error}")
    plain, again = in_turns(repeats, resident, mapped)
    speed, report = calls * side**3 / plain, reports[-1]
    shares = [x.numel() * r.overhead / t / speed for r, t in ((reports[0], first), (report, again))]
    return [
        Row(f"a resident volume of {side}^3, million voxels a second", speed / 1e6),
        Row(f"{report.segments} segments: voxels with halos over voxels", report.overhead),
        Row("greatest difference from the plain call, of the greatest value", error),
        Row("first call, seconds", first),
        Row("later calls, seconds", again),
        Row("first call: share of the resident speed", shares[0], "0.9", shares[0] >= 0.9),
        Row("later calls: share of the resident speed", shares[1], "0.9", shares[1] >= 0.9),
    ]


def phantom(side: int, te: Any) -> tuple[Any, Any]:
    """A noisy ball with stripes of R2*, in NIfTI's order."""
    x, y, z = np.ogrid[(slice(-1, 1, side * 1j),) * 3]
    mask = x**2 + y**2 + z**2 < 1
    rate = np.where(np.sin(9 * x) * np.sin(7 * y + z) > 0, 0.02, 0.04).astype(np.float32)
    scan = np.empty((*mask.shape, len(te)), np.float32, order="F")
    noise = np.random.default_rng(0)
    for echo, time_ms in enumerate(te):
        scan[..., echo] = np.exp(-time_ms * rate) + 0.02 * noise.random(mask.shape, np.float32)
    return scan, mask


def true_peak(work: Callable[[Callable[..., None]], Any]) -> tuple[Any, int]:
    """By the allocators' own counts, and not the job's. From the first finished segment on, to
    leave the probes out: `work` is to call its argument then."""
    import torch

    cuda, reset, highest = torch.cuda, torch.cuda.reset_peak_memory_stats, [0]
    own = cuda.get_allocator_backend() == "native"
    before = vramp.stats().live_bytes + own * cuda.memory_allocated()
    scopes: list[vramp.Peak] = []

    def note_and_reset(*device: Any) -> None:
        highest[0] = max(highest[0], cuda.max_memory_allocated() if scopes and own else 0)
        reset(*device)

    with contextlib.ExitStack() as stack:

        def begin(*_: object) -> None:
            if not scopes:
                reset()
                scopes.append(stack.enter_context(vramp.peak()))

        stack.enter_context(mock.patch.object(cuda, "reset_peak_memory_stats", note_and_reset))
        result = work(begin)
        note_and_reset()
    return result, scopes[0].peak_live_bytes + highest[0] - before


def peak(limit: int, repeats: int) -> list[Row]:
    fit = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/fit_torch.py"))["fit"]
    te = [3, 7, 11, 15, 19, 23]
    scan, mask = phantom(round((limit / 64) ** (1 / 3)), te)
    rows, unsplit = [], None
    for bound in (None, limit, limit // 4):
        run = functools.partial(fit, scan, te, mask, 0.002, 20, limit=bound)
        (r2star, loss, report), true = true_peak(lambda tell: run(progress=tell))  # noqa: B023
        unsplit = unsplit or (r2star, loss)
        require(np.array_equal(r2star, unsplit[0]), "the split fit differs from the unsplit one")
        ratio = report.predicted_peak_bytes / true
        name = f"{scan.shape[0]}^3 in {report.segments} segments, {true / 2**20:.0f} MiB"
        rows += [
            Row(f"{name}: predicted over true peak", ratio, "0.97 to 1.03", abs(ratio - 1) <= 0.03),
            Row(f"{name}: ms a round", 1e3 * report.details["run_seconds"] / report.rounds),
            Row(f"{name}: loss over the unsplit one, less 1", loss / unsplit[1] - 1),
        ]
    return rows


CASES = {"stencil": stencil, "network": network, "peak": peak}
