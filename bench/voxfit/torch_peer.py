"""voxfit's r2star fit with Adam and 3D total variation, in eager PyTorch with autograd.

peer.c runs it, with these arguments: DEVICE X Y Z ECHOES ITERATIONS RATE TV REPEATS.
Standard input is a file of the echo times, the mask's bytes and the packed signal. To descriptor 3
it writes the peak allocated and reserved bytes and each fit's seconds, as doubles, then R2*.
"""

import gc
import math
import sys
import time
from dataclasses import dataclass

RESULTS_DESCRIPTOR = 3
EXIT_NO_TORCH = 77
EXIT_NO_CUDA = 78

try:
    import numpy as np
    import torch
    import torch.nn.functional as F
    from numpy.typing import NDArray
    from torch import Tensor
except ImportError:
    sys.exit(EXIT_NO_TORCH)

# These must be voxfit's own. The coordinates are R2* over WIDTH, and log(M0 / the voxel's peak).
WIDTH = 30.0
USUAL_R2STAR = 25.0
LOWER = (0.0, math.log(1e-3))
UPPER = (500 / WIDTH, math.log(1e4))
TYPICAL_QUANTILE = 0.9
TV_BETA = 0.01
BETAS = (0.9, 0.99)
EPSILON = 1e-12
READING_INTERVAL = 20
LEAST_RATE_SHARE = 1 / 1024
COOLING_SHARE = 0.3

WARM_UP_ITERATIONS = 2 * READING_INTERVAL


@dataclass
class Problem:
    te: NDArray[np.float32]
    mask: NDArray[np.bool_]
    signal: NDArray[np.float32]  # [echo, voxel]
    rate: float
    tv: float


def neighbour_pairs(mask: Tensor, voxels: int) -> tuple[Tensor, Tensor]:
    """The packed indexes of every two masked voxels that share a face."""
    index = torch.zeros_like(mask, dtype=torch.int32)
    index[mask] = torch.arange(voxels, dtype=torch.int32, device=mask.device)
    firsts, seconds = [], []
    for axis, extent in enumerate(mask.shape):
        both = mask.narrow(axis, 0, extent - 1) & mask.narrow(axis, 1, extent - 1)
        firsts.append(index.narrow(axis, 0, extent - 1)[both])
        seconds.append(index.narrow(axis, 1, extent - 1)[both])
    return torch.cat(firsts), torch.cat(seconds)


def start(te: Tensor, y: Tensor) -> Tensor:
    """Coordinates from a straight line through log y, weighted by y squared."""
    weight = y.clamp(min=0).square_()
    weight /= weight.sum(0)
    log_y = torch.where(y > 0, y, 1.0).log_()
    mean_te, mean_log = (weight * te).sum(0), (weight * log_y).sum(0)
    offset = te - mean_te
    weight *= offset
    variance = (weight * offset).sum(0)
    covariance = log_y.sub_(mean_log).mul_(weight).sum(0)
    r2star = torch.where(variance > 0, -covariance / variance, USUAL_R2STAR).clamp_(min=0)
    return torch.stack([r2star / WIDTH, mean_log + r2star * mean_te])


def fit(problem: Problem, iterations: int, device: torch.device) -> NDArray[np.float32]:
    """The R2* and M0 maps, from host memory to host memory."""
    echoes, voxels = problem.signal.shape
    first, second = neighbour_pairs(torch.from_numpy(problem.mask).to(device), voxels)
    te = torch.from_numpy(problem.te).to(device)[:, None]
    y = torch.from_numpy(problem.signal).to(device, copy=True)
    peak = y.amax(0)
    y /= peak
    weight = (peak / peak.quantile(TYPICAL_QUANTILE)).square_() / echoes
    lower, upper = torch.tensor([LOWER, UPPER], device=device)[:, :, None]
    u = start(te, y).clamp_(lower, upper).requires_grad_()
    decay = -WIDTH * te

    # addcmul and mse_loss each spare a few passes over arrays of the data's size.
    def total_loss() -> Tensor:
        a, b = u.unbind()
        misfit = F.mse_loss(torch.addcmul(b, decay, a).exp_(), y, reduction="none").sum(0)
        variation = F.smooth_l1_loss(
            a.index_select(0, first), a.index_select(0, second), reduction="sum", beta=TV_BETA
        )
        return (weight * misfit).sum() + problem.tv * variation

    rate, last_reading = problem.rate, math.inf
    adam = torch.optim.Adam([u], lr=rate, betas=BETAS, eps=EPSILON, fused=device.type == "cuda")
    for done in range(iterations):
        remaining = (iterations - done) / (COOLING_SHARE * iterations)
        adam.param_groups[0]["lr"] = min(rate, problem.rate * remaining**2)
        adam.zero_grad()
        loss = total_loss()
        loss.backward()
        adam.step()
        with torch.no_grad():
            u.clamp_(lower, upper)
        if (done + 1) % READING_INTERVAL == 0:
            reading = loss.item()
            if not reading < last_reading:
                rate = max(rate / 2, problem.rate * LEAST_RATE_SHARE)
            last_reading = reading

    a, b = u.detach()
    return torch.stack([WIDTH * a, peak * b.exp()]).cpu().numpy()


def read_problem(shape: tuple[int, ...], echoes: int, rate: float, tv: float) -> Problem:
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as file:
        te = np.fromfile(file, np.float32, echoes)
        mask = np.fromfile(file, np.bool_, math.prod(shape)).reshape(shape)
        signal = np.fromfile(file, np.float32).reshape(echoes, int(mask.sum()))
    return Problem(te, mask, signal, rate, tv)


def main() -> None:
    device = torch.device(sys.argv[1])
    x, y, z, echoes, iterations = map(int, sys.argv[2:7])
    rate, tv = map(float, sys.argv[7:9])
    repeats = int(sys.argv[9])
    on_gpu = device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        sys.exit(EXIT_NO_CUDA)
    problem = read_problem((z, y, x), echoes, rate, tv)

    fit(problem, WARM_UP_ITERATIONS, device)
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    peaks, seconds = [0, 0], []
    for repeat in range(repeats):
        began = time.perf_counter()
        maps = fit(problem, iterations, device)
        seconds.append(time.perf_counter() - began)
        # Of one fit, so that what repeats strand in the cache is not held against it.
        if on_gpu and repeat == 0:
            peaks = [
                torch.cuda.max_memory_allocated(device),
                torch.cuda.max_memory_reserved(device),
            ]

    with open(RESULTS_DESCRIPTOR, "wb") as results:
        results.write(np.array([*peaks, *seconds], np.float64).tobytes())
        results.write(maps[0].tobytes())


if __name__ == "__main__":
    main()
