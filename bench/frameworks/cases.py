"""What is measured, and in what order."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from crew import Crew, Failure, Worker, WorkerError
from messages import VRAMP, Allocator, Calls, Outcome, Pass, Sizes

WARMING_PASSES = 2
MOST_LEFT_BYTES = 32 << 20  # cudaMallocAsync's unit of growth

TARGET_CALLS = "256 B pair"
# Each with its number of rounds. Filling the mixed case's blocks is too slow to repeat.
CALLS = {
    TARGET_CALLS: (Calls(256, 256, 0, warm_batches=10, timed_batches=30), 8),
    "4 MiB pair": (Calls(4 << 20, 4 << 20, 0, warm_batches=10, timed_batches=30), 4),
    "mixed": (Calls(256, 16 << 20, 4096, warm_batches=200, timed_batches=100), 1),
}

SPILL_MODEL = "gpt2"
SPILL_ROUNDS = 3
OVERSIZE = 1.2
# Their limit is known only later, but they can do their imports beside the others.
SPILLING = Allocator("vramp with spill", install={})
LIMITED = Allocator("vramp without spill", install={})


@dataclass(frozen=True)
class Run:
    """One model under one allocator."""

    first: Pass
    warm: list[Pass]
    unseen: Pass | None
    outcome: Outcome


@dataclass
class Spill:
    limit: int = 0
    unlimited: Run | None = None
    spilling: Run | None = None
    refused_without: bool | None = None


@dataclass
class Results:
    machine: str
    allocators: list[str]
    models: dict[str, dict[str, Run]] = field(default_factory=dict)
    calls: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    spill: Spill | None = None
    failures: list[Failure] = field(default_factory=list)


def release(crew: Crew, workers: Sequence[Worker]) -> None:
    for name, left in crew.together(workers, "release").items():
        if left > MOST_LEFT_BYTES:
            detail = f"{left:,} bytes are held with nothing in use, and count in the next peak"
            crew.failures.append(Failure(crew.task, name, detail))


def run_passes(
    crew: Crew, workers: Sequence[Worker], model: str, sizes: Sizes, rounds: int
) -> dict[str, Run]:
    crew.together(workers, "load", model)
    passes = defaultdict(list)
    for name, each in crew.in_turn(workers, WARMING_PASSES + rounds, "run_pass", sizes):
        passes[name].append(each)
    unseen = dict(crew.in_turn(workers, 1, "run_pass", "unseen")) if sizes == "usual" else {}
    outcomes = crew.together(workers, "finish")
    release(crew, workers)
    return {
        name: Run(passes[name][0], passes[name][WARMING_PASSES:], unseen.get(name), outcome)
        for name, outcome in outcomes.items()
    }


def measure_model(
    crew: Crew, allocators: Sequence[Allocator], model: str, rounds: int
) -> dict[str, Run]:
    workers = crew.muster(allocators)
    crew.together(workers, "rehearse", model)
    release(crew, workers)
    return run_passes(crew, workers, model, "usual", rounds)


def measure_calls(
    crew: Crew, allocators: Sequence[Allocator], library: str, case: str
) -> dict[str, list[float]]:
    workers = crew.muster(allocators)
    calls, rounds = CALLS[case]
    times: dict[str, list[float]] = {}
    for name, nanoseconds in crew.in_turn(workers, rounds, "time_calls", library, calls):
        times.setdefault(name, []).append(nanoseconds)
    release(crew, workers)
    return times


def is_refused(crew: Crew, worker: Worker) -> bool | None:
    """Whether the steps raise torch.OutOfMemoryError; None if something else went wrong."""
    if not crew.together([worker], "load", SPILL_MODEL):
        return None
    try:
        # The optimizer has no state in the first step, so the second needs more.
        for _ in range(WARMING_PASSES):
            worker.send("run_pass", "largest")
            worker.receive(time.monotonic() + crew.timeout)
    except WorkerError as error:
        if error.out_of_memory:
            return True
        crew.drop(worker, error)
        return None
    return False


def measure_spill(crew: Crew) -> Spill:
    def run(workers: Sequence[Worker]) -> Run | None:
        runs = run_passes(crew, workers, SPILL_MODEL, "largest", SPILL_ROUNDS)
        return next(iter(runs.values()), None)

    spill = Spill(unlimited=run(crew.muster([VRAMP])))
    if spill.unlimited is None:
        return spill
    need = spill.unlimited.outcome.peak_allocated
    spill.limit = int(need / OVERSIZE)
    spilling = replace(SPILLING, install={"limit": spill.limit, "spill": need})
    spill.spilling = run(crew.muster([spilling]))
    for worker in crew.muster([replace(LIMITED, install={"limit": spill.limit})]):
        spill.refused_without = is_refused(crew, worker)
    return spill
