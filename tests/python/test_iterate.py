"""vramp.iterate gives the plain loop's answer."""

import math

import pytest
from map_support import noise, np, same, spread

import vramp


def relax(u, source):
    new = spread(u, (1, 1)) / 16 + source
    return new, vramp.Sum(abs(new - u)), vramp.Max(new)


def by_hand(rounds, u, source, mask=True):
    for _ in range(rounds):
        new, change, _ = relax(u, source)
        u = np.where(mask, new, u)
    kept = np.broadcast_to(mask, u.shape)
    return u, math.fsum(change.terms[kept]), float(new[kept].max())


@pytest.mark.parametrize("masked", [False, True])
def test_j10_state_and_totals_do_not_depend_on_the_split(site, masked, monkeypatch):
    monkeypatch.setattr("vramp._map.run.CALL_BYTES", 0)  # or nothing so small would be resident
    u, source = noise(90, 80), noise(90, 80, seed=1)
    mask = noise(90, 80, seed=2) > 30 if masked else None
    wanted, *totals = by_hand(5, u, source, mask if masked else True)
    kinds = set()
    for limit in (None, "200KiB", "100KiB", "32KiB"):
        (got, *sums), report = site.iterate(
            relax, u, source, rounds=5, halo=1, mask=mask, limit=limit, report=True
        )
        same(got, wanted)
        assert sums == totals and report.rounds == 5
        kinds.add((report.segments > 1, report.resident_segments > 0))
    assert kinds == {(False, True), (True, True), (True, False)}
    same(u, noise(90, 80))


def test_until_sees_each_rounds_totals_and_ends_the_run(site):
    u, source, seen = noise(40, 50), noise(40, 50, seed=1), []

    def until(change, most):
        seen.append((change, most))
        return len(seen) == 3

    got, *totals = site.iterate(relax, u, source, rounds=10**9, until=until, halo=1, limit="32KiB")
    same(got, by_hand(3, u, source)[0])
    assert seen == [by_hand(n, u, source)[1:] for n in (1, 2, 3)] and seen[-1] == tuple(totals)


def test_a_round_may_use_the_totals_of_the_one_before(site):
    def centre(x, segment):
        assert (segment.totals is None) == (segment.round == 0)
        mean = segment.totals[0] / segment.job_items if segment.round else 0.0
        return x - mean, vramp.Sum(x)

    x = noise(70, 60, dtype="f8")
    got, _ = site.iterate(centre, x, rounds=2, halo=0, limit="32KiB")
    same(got, x - math.fsum(x.flat) / x.size)


def test_several_states_changed_in_place_and_an_output(site):
    def step(a, b, c):
        c += 1  # no later round may see this
        a += c
        return b, a, a > b

    zeros, c = np.zeros((50, 40), "i4"), noise(50, 40, dtype="i4")
    for limit in (None, "32KiB"):
        a, b, more = site.iterate(step, (zeros, zeros), c, rounds=3, limit=limit)
        same(a, c + 1)
        same(b, 2 * (c + 1))
        assert more.all() and more.dtype == bool


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_out_may_be_the_state_or_another_array(site, rounds):
    u, source = noise(80, 120)[::-1, ::2], noise(80, 60, seed=1)
    wanted = by_hand(rounds, u, source)[0]
    for out in (np.empty((80, 60), "f4", order="F"), u):
        got, *_ = site.iterate(relax, u, source, rounds=rounds, halo=1, limit="32KiB", out=out)
        assert got is out
        same(out, wanted)


def test_after_an_interrupt_out_has_the_last_whole_round(site):
    def step(u, source, segment):
        if segment.round == 3 and segment.origin[0] > 20:
            raise KeyboardInterrupt
        return relax(u, source)

    u, source = noise(80, 60), noise(80, 60, seed=1)
    wanted = by_hand(3, u, source)[0]
    with pytest.raises(KeyboardInterrupt):
        site.iterate(step, u, source, rounds=9, halo=1, limit="64KiB", out=u)
    same(u, wanted)


def test_j7_an_exception_in_until_spoils_the_outputs(site):
    out = np.zeros(100, "f4")
    with pytest.raises(ZeroDivisionError):
        site.iterate(lambda a: (a, a), noise(100), rounds=3, until=lambda: 1 / 0, out=(None, out))
    assert np.isnan(out).all() or not out.any()


def test_state_of_the_other_byte_order(site):
    same(site.iterate(lambda a: a + 1, np.ones(100, ">f4"), rounds=2), np.full(100, 3))


def test_a_plan_changes_nothing(site):
    u, source, out = noise(80, 60), noise(80, 60, seed=1), np.zeros((80, 60), "f4")
    options = {"rounds": 9, "halo": 1, "limit": "100KiB", "out": out}
    plan = site.plan(relax, source, state=u, **options)
    assert not out.any()
    _, report = site.iterate(relax, u, source, report=True, **options)
    assert (plan.segments, plan.resident_segments) == (report.segments, report.resident_segments)


U = noise(30, 20)


@pytest.mark.parametrize(
    "step, state, options, kind, words",
    [
        (lambda u: u, U, {"rounds": 0}, ValueError, "rounds is 0"),
        (lambda u: u, U, {"rounds": 2.5}, TypeError, "rounds"),
        (lambda u: u, U, {"until": 1e-6}, TypeError, "until"),
        (lambda u: u, (), {}, ValueError, "state holds no array"),
        (lambda u, v: (u, v), (U, 0), {}, TypeError, r"state\[1\] \(v\) is of type int"),
        (lambda u, v: u, (U, U), {}, ValueError, "first 2 results"),
        (lambda u: (vramp.Sum(u), u), U, {}, ValueError, "Totals come after"),
        (
            lambda u: u[:, :5],
            U,
            {},
            ValueError,
            r"state \(u\) has the shape \(30, 20\), but result",
        ),
        (lambda u: u.astype("f8"), U, {}, TypeError, r"state \(u\) has the dtype float32, but"),
        (lambda u, v: (u, v), (U, U), {"out": U}, ValueError, r"out overlaps state\[1\]"),
    ],
)
def test_mistakes(step, state, options, kind, words):
    with pytest.raises(kind, match=words):
        vramp.iterate(step, state, **{"rounds": 2, "device": "host", **options})
