"""What a job planned, and what it did."""

import json
from dataclasses import dataclass, field
from typing import Any

from vramp._map import structs
from vramp._map.job import Job
from vramp._map.task import Task
from vramp._sizes import size_text


@dataclass(frozen=True, kw_only=True)
class Report:
    """Printing it gives all of it. Bytes are the job's own, above what was live before."""

    device: str
    backend: str
    allocator: str  # "vramp" if it has replaced the framework's; otherwise the backend's name
    cut_axes: tuple[int, ...]  # of the first array
    segments: int  # of a round, after any splits
    planned_segments: int
    resident_segments: int  # that stay on the device between rounds
    retries: int  # after running out of memory
    rounds: int  # finished
    overhead: float  # the segments' items, halos and gaps included, over the job's
    budget_bytes: int
    predicted_peak_bytes: int
    peak_bytes: int | None  # None in a plan
    details: dict[str, Any] = field(repr=False)  # the C job's report, from its JSON
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def read(job: Job, task: Task, whole_bytes: int, *, ran: bool) -> Report:
    site, cut_axes = task.site, task.cut_axes
    details = json.loads(job.report(structs.FORMAT_JSON))
    (device,) = details["devices"]
    backend = site.backend
    whose = "replaced by vramp's pool" if backend.replaced else "not replaced"
    lines = [
        f"{backend.name} on {site.pool.name}, its allocator {whose}; cuts along axes {cut_axes}"
    ]
    if whole_bytes:
        lines.append(f"whole arguments take {size_text(whole_bytes)} beside the figures below")
    return Report(
        device=site.pool.name,
        backend=backend.name,
        allocator="vramp" if backend.replaced else backend.name,
        cut_axes=cut_axes,
        segments=details["segments"],
        planned_segments=details["planned_segments"],
        resident_segments=details["resident_segments"],
        retries=details["retries"],
        rounds=details["rounds"],
        overhead=details["planned_items"] / details["items"] if details["items"] else 1.0,
        budget_bytes=device["budget_bytes"] + whole_bytes,
        predicted_peak_bytes=device["predicted_peak_bytes"] + whole_bytes,
        peak_bytes=device["peak_bytes"] + whole_bytes if ran else None,
        details=details,
        text="\n".join([*lines, job.report(structs.FORMAT_TEXT).rstrip()]),
    )
