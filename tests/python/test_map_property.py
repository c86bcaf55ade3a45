"""Random shapes, strides, types, halos, masks and limits, against the plain call.

VRAMP_TEST_SEEDS asks for another count, and VRAMP_TEST_SEED for that seed alone.
"""

import math
import random

import pytest
from map_support import along, np, same, seeds, spread

import vramp

pytestmark = pytest.mark.filterwarnings("error:.*the split")  # no false alarms

DTYPES = ["int16", "int32", "int64", "float32", "float64", "complex64", ">f4", ">i4"]


def random_view(dice, shape, dtype, *, written=False):
    """Its axes lie in any order, and may be reversed, have gaps or be broadcast."""
    order = dice.sample(range(len(shape)), len(shape)) if dice.random() < 0.5 else range(len(shape))
    steps = [dice.choice([1, 1, 1, 1, -1, 2, -2]) for _ in shape]
    lengths = [n if written or dice.random() > 0.05 else 1 for n in shape]
    numbers = np.random.default_rng(dice.getrandbits(32))
    base = numbers.integers(-9, 9, [lengths[a] * abs(steps[a]) for a in order]).astype(dtype)
    view = base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return view if written else np.broadcast_to(view, shape)


def compare(site, dice):
    count = dice.randint(1, 5)
    longest = round(6000 ** (1 / count)) + 2
    shape = [1 if dice.random() < 0.1 else dice.randint(2, longest) for _ in range(count)]
    reach = [dice.choice([0, 0, 1, 1, 2, None]) for _ in shape]
    trailing, channels = (
        dice.random() < 0.3,
        [dice.randint(1, 3) for _ in range(dice.randint(0, 2))],
    )
    dtype = dice.choice(DTYPES)
    x = random_view(dice, channels + shape if trailing else shape + channels, dtype)
    weights = random_view(dice, shape, "int16")
    lifted = (...,) if trailing else (..., *[None] * len(channels))
    mask = random_view(dice, shape, "int8") > 0 if count < 5 and dice.random() < 0.3 else None

    def fn(a, w):
        for axis in (axis for axis, most in enumerate(reach) if most is None):
            a = a - a[along(axis + trailing * len(channels), slice(1))]
        return spread(a, [0] * len(channels) + reach if trailing else reach) * w[lifted], w + 1

    native = x.astype(x.dtype.newbyteorder("="))
    wanted = site.plain(lambda a, w: fn(a, w)[0], native, weights), weights + 1
    out = random_view(dice, x.shape, wanted[0].dtype, written=True) if dice.random() < 0.4 else None
    before = 0 if out is None else out.copy()
    cut = sorted((n for n, r in zip(shape, reach, strict=True) if r is not None), reverse=True)
    least = math.prod(
        n if r is None else min(n, 2 * r + 2) for n, r in zip(shape, reach, strict=True)
    )
    least *= math.prod(cut[4:]) if count > 4 else 1
    items = least + dice.randint(0, math.prod(shape)) // dice.choice([1, 4, 16])
    limit = items * (math.prod(channels) * 12 * wanted[0].itemsize + 16) + 16384
    halo = (..., *reach) if trailing else tuple(reach)
    (y, z), report = site.map(
        fn, x, weights, halo=halo, mask=mask, limit=limit, out=(out, None), report=True
    )
    inside = np.ones(shape, bool) if mask is None else mask
    same(y, np.where(inside[lifted], wanted[0], before).astype(wanted[0].dtype), strict=True)
    same(z, wanted[1] * inside, strict=True)
    return report


def test_random_calls_equal_the_plain_one(site):
    reports = []
    for seed in seeds(150 if site.backend == "numpy" else 50):
        try:
            reports.append(compare(site, random.Random(seed)))
        except (AssertionError, vramp.Error, TypeError) as error:
            raise AssertionError(f"to repeat the failure: VRAMP_TEST_SEED={seed}") from error
    assert len(reports) < 50 or sum(report.segments > 1 for report in reports) > len(reports) / 4
