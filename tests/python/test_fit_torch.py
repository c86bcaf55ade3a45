"""examples/fit_torch.py, as a program and as functions."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from map_support import np, same

nibabel = pytest.importorskip("nibabel")
torch = pytest.importorskip("torch", exc_type=ImportError)

PATH = Path(__file__).resolve().parents[2] / "examples/fit_torch.py"
EXAMPLE = runpy.run_path(str(PATH))
TE = [5, 15, 25, 40]


def phantom(side):
    x, y, z = np.ogrid[(slice(-1, 1, side * 1j),) * 3]
    truth = np.where(x + 0 * y * z > 0, 20.0, 40.0)
    scan = 900 * np.exp(-truth[..., None] * TE / 1000)
    scan += np.random.default_rng(0).normal(0, 10, scan.shape)
    return np.asfortranarray(scan, "f4"), x**2 + y**2 + z**2 < 1, truth


def test_it_is_short():
    assert len(PATH.read_text().splitlines()) < 80


def test_the_split_fit_is_the_unsplit_one_and_its_peak_is_predicted(torch_site):
    scan, mask, _ = phantom(48)
    whole, loss, first = EXAMPLE["fit"](scan, TE, mask, 0.01, 10, device=torch_site.device)
    split, again, report = EXAMPLE["fit"](
        scan, TE, mask, 0.01, 10, device=torch_site.device, limit="6MiB"
    )
    assert first.segments == 1 and report.segments > 4
    same(split, whole)
    assert again == pytest.approx(loss, rel=1e-7)
    assert report.predicted_peak_bytes == pytest.approx(report.peak_bytes, rel=0.03)


def test_it_is_pytorchs_adam_on_the_whole_volume():
    scan, _, _ = phantom(12)
    got, loss, _ = EXAMPLE["fit"](scan, TE, None, 0.01, 15, device="host", limit="200KiB")
    signal, te = torch.from_numpy(scan / scan[..., 0].mean()), torch.tensor(TE) / max(TE)
    p = torch.stack([signal[..., 0], torch.full(scan.shape[:3], 0.5)], -1).requires_grad_()
    adam = torch.optim.Adam([p], lr=0.02)
    for _ in range(15):
        adam.zero_grad()
        variation = EXAMPLE["total_variation"](p[..., 1], torch.ones(scan.shape[:3]))
        wanted = ((EXAMPLE["model"](p, te) - signal) ** 2).sum() + 0.01 * variation.sum()
        wanted.backward()
        adam.step()
    np.testing.assert_allclose(got, p.detach()[..., 1] * 1000 / max(TE), atol=0.02)
    assert loss == pytest.approx(wanted.item(), rel=1e-3)


def test_an_empty_mask_is_refused():
    scan, mask, _ = phantom(12)
    with pytest.raises(ValueError, match="no voxel"):
        EXAMPLE["fit"](scan, TE, 0 * mask, 0.01, 1, device="host")


def test_from_nifti_to_nifti(tmp_path):
    scan, mask, truth = phantom(16)
    scan[8, 8, 8, 1] = np.nan
    affine = np.diag([1, 2, 3, 1])
    for name, data in (("scan", scan), ("mask", mask.astype("u1"))):
        nibabel.save(nibabel.Nifti1Image(data, affine), tmp_path / f"{name}.nii.gz")
    words = ["scan.nii.gz", "fit.nii", "--mask", "mask.nii.gz", "--limit", "400KiB", "--te"]
    command = [sys.executable, PATH, *words, *map(str, TE)]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "VRAMP_DEVICE": "host"}, check=True)
    image = nibabel.load(tmp_path / "fit.nii")
    same(image.affine, affine)
    fitted = image.get_fdata()
    assert np.median(abs(fitted - truth)[mask]) < 0.5 and np.isfinite(fitted).all()
    assert not fitted[~mask].any()
