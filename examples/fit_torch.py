"""Fits S0 * exp(-TE * R2*) to a multi-echo scan of any size, with Adam and 3D total variation.

python fit_torch.py scan.nii.gz r2star.nii.gz --te 4 8 12 --mask mask.nii.gz --limit 2GiB
"""

import argparse
from typing import Any

import nibabel
import numpy as np
import torch

import vramp


def model(p: Any, te: Any) -> Any:
    return p[..., :1] * torch.exp(-te * p[..., 1:])


def total_variation(image: Any, inside: Any) -> Any:
    squares = torch.full_like(image, 1e-6)
    for axis in range(3):
        last = image.narrow(axis, -1, 1)
        squares = squares + (image.diff(dim=axis, append=last) * inside.roll(-1, axis)) ** 2
    return squares.sqrt()


def step(p: Any, m: Any, v: Any, signal: Any, te: Any, tv: float, segment: vramp.Segment) -> Any:
    """One iteration. A voxel's gradient needs its neighbours' terms, which the halo holds."""
    p.requires_grad_()
    loss = ((model(p, te) - signal) ** 2).sum(-1) + tv * total_variation(p[..., 1], segment.mask)
    (gradient,) = torch.autograd.grad((loss * segment.mask).sum(), p)
    m, v, t = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2, segment.round + 1
    p = p.detach() - 0.02 * (m / (1 - 0.9**t)) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
    return p.clamp(min=0), m, v, vramp.Sum(loss)


def fit(scan: Any, te_ms: Any, mask: Any, tv: float, rounds: int, **options: Any) -> Any:
    """Gives R2* in 1/s, the loss and the report. Both parameters are scaled to be near 1."""
    finite = np.isfinite(scan).all(-1)
    mask = finite if mask is None else finite & (mask > 0)
    if not mask.any():
        raise ValueError("no voxel is both inside the mask and finite")
    signal = np.nan_to_num(scan / np.float32(scan[..., 0][mask].mean(dtype=float)), False, 0, 0, 0)
    te = np.float32(te_ms) / np.float32(max(te_ms))
    p = np.full((*mask.shape, 2), 0.5, np.float32, order="F")  # NIfTI's order
    p[..., 0] = signal[..., 0]
    state, arrays = (p, 0 * p, 0 * p), (signal, vramp.whole(te), vramp.whole(tv))
    options |= {"rounds": rounds, "halo": 1, "mask": mask, "backend": "torch", "report": True}
    (p, _, _, loss), report = vramp.iterate(step, state, *arrays, **options)
    return p[..., 1] * mask * np.float32(1000 / max(te_ms)), loss, report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", help="NIfTI, with the echoes along the fourth axis")
    parser.add_argument("output")
    parser.add_argument("--te", type=float, nargs="+", required=True, help="in milliseconds")
    parser.add_argument("--mask")
    parser.add_argument("--tv", type=float, default=0.002)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--limit", help="such as 2GiB")
    args = parser.parse_args()
    image = nibabel.load(args.scan)
    if image.shape[3:] != (len(args.te),):
        parser.error(f"the scan's shape is {image.shape}, but there are {len(args.te)} echo times")
    mask = nibabel.load(args.mask).get_fdata() if args.mask else None
    if mask is not None and mask.shape != image.shape[:3]:
        parser.error(f"the scan's shape is {image.shape}, but the mask's is {mask.shape}")
    scan = image.get_fdata(dtype=np.float32)
    r2star, loss, report = fit(scan, args.te, mask, args.tv, args.rounds, limit=args.limit)
    nibabel.save(nibabel.Nifti1Image(r2star, image.affine), args.output)
    print(f"{report}\nloss {loss!r}")
