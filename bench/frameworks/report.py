"""Judges the results against the targets, and lays them out as tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean, median, quantiles

from cases import OVERSIZE, TARGET_CALLS, Results, Run, Spill
from messages import DEFAULT, PEERS, VRAMP, Pass

MOST_TIME_RATIO = 1.01
LEAST_CALLS_RATIO = 5.0
NO_RESULT = ("no result", None)

Verdict = tuple[str, bool | None]


@dataclass(frozen=True)
class Target:
    name: str
    case: str
    figure: str
    met: bool | None  # None if a worker that it needs has failed


def mib(size: int) -> str:
    return f"{size / (1 << 20):,.0f}"


def step_ms(one: Pass) -> float:
    return 1e3 * one.seconds / one.steps


def warm_ms(run: Run) -> float:
    return median(map(step_ms, run.warm))


def quartiles(values: Sequence[float]) -> list[float]:
    return quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3


def peers_of(runs: dict[str, Run]) -> list[str]:
    return [peer.name for peer in PEERS if peer.name in runs]


def judge_bits(runs: dict[str, Run]) -> Verdict:
    if VRAMP.name not in runs or DEFAULT.name not in runs:
        return NO_RESULT
    ours, theirs = runs[VRAMP.name].outcome.digest, runs[DEFAULT.name].outcome.digest
    return f"{ours[:8]} against {theirs[:8]}", ours == theirs


def judge_memory(runs: dict[str, Run]) -> Verdict:
    if VRAMP.name not in runs or len(peers_of(runs)) < len(PEERS):
        return NO_RESULT
    held = {name: run.outcome.peak_held for name, run in runs.items()}
    best = min(peers_of(runs), key=lambda name: held[name])
    return f"{held[VRAMP.name] / held[best]:.3f} of {best}", held[VRAMP.name] <= held[best]


def judge_time(runs: dict[str, Run]) -> Verdict:
    if VRAMP.name not in runs or len(peers_of(runs)) < len(PEERS):
        return NO_RESULT
    best = min(peers_of(runs), key=lambda name: warm_ms(runs[name]))
    # Round by round, so that a drift in the machine's speed cancels.
    rounds = zip(runs[VRAMP.name].warm, runs[best].warm, strict=True)
    low, ratio, high = quartiles([ours.seconds / theirs.seconds for ours, theirs in rounds])
    return f"{ratio:.3f} of {best} (quartiles {low:.3f}, {high:.3f})", ratio <= MOST_TIME_RATIO


def judge_calls(times: dict[str, list[float]]) -> Verdict:
    if VRAMP.name not in times or DEFAULT.name not in times:
        return NO_RESULT
    ratio = median(times[DEFAULT.name]) / median(times[VRAMP.name])
    return f"{ratio:.1f}x", ratio >= LEAST_CALLS_RATIO


def judge_spill(spill: Spill) -> Verdict:
    free, tight = spill.unlimited, spill.spilling
    if free is None or tight is None:
        return NO_RESULT
    same = tight.outcome.digest == free.outcome.digest
    figure = (
        f"limit {mib(spill.limit)} MiB, {mib(tight.outcome.peak_spilled)} spilled, "
        f"{warm_ms(tight) / warm_ms(free):.1f}x the time ({warm_ms(tight):.0f} ms), "
        f"{'same' if same else 'OTHER'} bits"
    )
    return figure, same and tight.outcome.peak_spilled > 0


def judge_refusal(spill: Spill) -> Verdict:
    if spill.refused_without is None:
        return NO_RESULT
    return "torch.OutOfMemoryError" if spill.refused_without else "finished", spill.refused_without


def targets(results: Results) -> Iterator[Target]:
    for name, judge in (
        ("the default's bits", judge_bits),
        ("least memory held", judge_memory),
        (f"within {MOST_TIME_RATIO - 1:.0%} of the fastest", judge_time),
    ):
        for model, runs in results.models.items():
            yield Target(name, model, *judge(runs))
    if TARGET_CALLS in results.calls:
        name = f"calls {LEAST_CALLS_RATIO:.0f}x the default's"
        yield Target(name, TARGET_CALLS, *judge_calls(results.calls[TARGET_CALLS]))
    if results.spill is not None:
        name = f"a step {OVERSIZE}x the limit"
        yield Target(name, "spill", *judge_spill(results.spill))
        yield Target(name, "no spill", *judge_refusal(results.spill))


def table(rows: Sequence[Sequence[str]], left: int) -> str:
    """The first `left` columns are words, and the others figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def model_cells(run: Run) -> list[str]:
    low, middle, high = quartiles([step_ms(each) for each in run.warm])
    counts = [
        f"{mean(each.counts[name] for each in run.warm):.1f}" if run.first.counts else "-"
        for name in ("driver_calls", "stream_waits")
    ]
    return [
        mib(run.outcome.peak_held),
        mib(run.outcome.peak_allocated),
        f"{middle:.2f}",
        f"{(high - low) / middle:.1%}",
        f"{step_ms(run.first):.1f}",
        f"{step_ms(run.unseen):.1f}" if run.unseen else "-",
        *counts,
        run.outcome.digest[:8],
    ]


def models_table(results: Results) -> str:
    columns = "held allocated warm spread first unseen driver waits bits".split()
    rows = [["model", "allocator", *columns]]
    for model, runs in results.models.items():
        for name in results.allocators:
            cells = model_cells(runs[name]) if name in runs else ["-"] * len(columns)
            rows.append([model, name, *cells])
    return (
        "Peaks in MiB; ms a step; the warm passes' interquartile range; "
        "driver calls and stream waits a warm pass\n" + table(rows, left=2)
    )


def calls_table(results: Results) -> str:
    rows = [["ns to allocate and free", *results.allocators]]
    for case, times in results.calls.items():
        cells = [f"{median(times[n]):,.0f}" if n in times else "-" for n in results.allocators]
        rows.append([case, *cells])
    return table(rows, left=1)


def text(results: Results) -> str:
    parts = [f"FAILED in {each.task}, {each.allocator}: {each.detail}" for each in results.failures]
    parts.append(results.machine)
    if results.models:
        parts.append(models_table(results))
    if results.calls:
        parts.append(calls_table(results))
    words = {True: "met", False: "MISSED", None: "FAILED"}
    rows = [[each.name, each.case, words[each.met], each.figure] for each in targets(results)]
    parts.append(table([["target", "case", "verdict", "vramp"], *rows], left=4))
    return "\n\n".join(parts)
