"""Functions that work on any backend's arrays, and data for them."""

import os

import pytest

np = pytest.importorskip("numpy")
same = np.testing.assert_array_equal


def seeds(count):
    if one := os.environ.get("VRAMP_TEST_SEED"):
        return [int(one)]
    return range(int(os.environ.get("VRAMP_TEST_SEEDS", count)))


def noise(*shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).random(shape) * 100).astype(dtype)


def hold_back(stream):
    """Keeps either framework's stream busy for some tens of milliseconds."""
    import torch

    handle = stream.ptr if hasattr(stream, "ptr") else stream.cuda_stream
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        torch.cuda._sleep(100_000_000)


def along(axis, part):
    return (*[slice(None)] * axis, part)


def spread(a, reach):
    """Adds the neighbours up to `reach[axis]` away, unevenly, so that any wrong edge shows."""
    for axis, most in enumerate(reach):
        out = a + a
        for step in range(1, min(most or 0, a.shape[axis] - 1) + 1):
            out[along(axis, slice(step, None))] += a[along(axis, slice(None, -step))]
            out[along(axis, slice(None, -step))] -= 3 * a[along(axis, slice(step, None))]
        a = out
    return a


def smooth(a):
    return spread(a, (1,) * a.ndim)
