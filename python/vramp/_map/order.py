"""From a request to a finished job: the device, the trial, the ways to cut, and the run."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from vramp._errors import Error, OutOfMemoryError, warn
from vramp._library import PoolStats, lib
from vramp._map import (
    backends,
    deeper,
    domain,
    modules,
    progress,
    report,
    request,
    seams,
    targets,
    trial,
)
from vramp._map.arrays import HostArray, Shape, Whole
from vramp._map.call import Site
from vramp._map.domain import Domain
from vramp._map.run import Run
from vramp._map.segment import Window
from vramp._map.task import Task
from vramp._map.trial import Outline
from vramp._sizes import as_bytes, size_text

# Each job plans for all that is free, and counts all that is allocated; so they take turns.
_turns: dict[str, threading.RLock] = {}
os.register_at_fork(after_in_child=_turns.clear)

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    """For arrays that are one block of larger work, which has settled these already."""

    window: Window
    cut: Shape  # the domain's axes
    outline: Outline | None
    warn: Callable[[str], None]  # reaches whoever asked for that work


class Order:
    def __init__(self, asked: request.Request, part: Part | None = None) -> None:
        self._asked, self._part = asked, part
        self._warn = part.warn if part else warn
        self._checked = request.check(asked)
        self._whole_bytes = sum(array.data.nbytes for array in self._checked.wholes)
        self._limit = 0  # what the whole arrays leave of it
        self._begun = False  # something of the caller's may have been written

    @contextlib.contextmanager
    def _site(self) -> Iterator[Site]:
        asked, first = self._asked, self._checked.inputs[0].original
        backend, pool = backends.choose(asked.backend, asked.device, asked.fn, first)
        with _turns.setdefault(pool.name, threading.RLock()), backend.current():
            before = PoolStats()
            lib.vramp_pool_query(pool.handle, before)
            try:
                yield Site(backend, pool)
            finally:
                # The job's buffers would lie idle in a pool that the framework cannot use.
                with contextlib.suppress(Error):
                    if not backend.replaced:
                        lib.vramp_pool_trim(pool.handle, before.held_bytes)

    def _prepare(self, site: Site) -> Callable[[Domain], Task]:
        checked = self._checked
        for array in (*checked.inputs, *checked.wholes):
            site.check(array)
        limit = as_bytes(self._asked.limit or 0, "limit", site.pool.total_bytes)
        if 0 < limit <= self._whole_bytes:
            raise OutOfMemoryError(
                f"{', '.join(array.name for array in checked.wholes)}: whole arguments need "
                f"{self._whole_bytes} bytes, and the limit is {limit} bytes"
            )
        self._limit = limit and limit - self._whole_bytes
        guards: list[Callable[[], None]] = []

        def place(value: Any) -> Any:
            if not isinstance(value, HostArray):
                return value
            copy = site.upload(value.data, domain.layout_of(value, domain.NOWHERE), ())
            guards.append(site.backend.guard(copy, value.name))
            return copy

        arguments = [place(a.value) if isinstance(a, Whole) else a for a in checked.arguments]
        fn = modules.on_gpu(self._asked.fn, site.backend.ordinal)
        where, window = checked.ways[0], None
        if checked.wants_segment and self._part:
            window = self._part.window
        elif checked.wants_segment:
            window = Window((0,) * len(where.axes), where.box, where.count_items())
        site.release_caches()
        room = min(self._limit or site.pool.total_bytes, site.pool.info().limit_bytes)
        site.tolerated = max(room // 32, 1 << 20)
        return lambda way: Task(fn, arguments, guards, way, site, room, window)

    def _first(self, task_on: Callable[[Domain], Task]) -> tuple[Task, Outline]:
        where, part = self._checked.ways[0], self._part
        task = task_on(where.cutting(part.cut) if part else where)
        return task, part.outline.fitted(task) if part and part.outline else trial.outline(task)

    def _others(self, task_on: Callable[[Domain], Task]) -> Iterator[tuple[Task, Outline]]:
        guessed = self._asked.halo is None and self._asked.mask is None
        for task, found in deeper.ways(self._checked.ways[1:], task_on, guessed=guessed):
            if guessed:
                self._warn(
                    f"a row of {task.inputs[0].name} does not fit, so it is cut along the axes "
                    f"{task.cut_axes}. In a sample that changed nothing, but the result is wrong "
                    "if the function works along them. If it does not, say so with halo=."
                )
            yield task, found

    def _settle_on(self, site: Site, act: Callable[[Task, Outline], T]) -> T:
        """Acts on the first way to cut in which anything fits."""
        task_on, where = self._prepare(site), self._checked.ways[0]
        try:
            return act(*self._first(task_on))
        except OutOfMemoryError as error:
            refusal = error
        for task, found in () if self._begun else self._others(task_on):
            try:
                return act(task, found)
            except OutOfMemoryError as error:
                refusal, where = error, task.domain
            if self._begun:
                break
        first = self._checked.inputs[0]
        raise OutOfMemoryError(
            f"{refusal}. {first.name}, of the shape {first.data.shape}, is cut along the axes "
            f"{where.cut_axes(first.data.ndim)}; halo= says which axes may be cut."
        ) from refusal.__cause__

    def outline(self) -> tuple[Outline, str | None]:
        """And what a look for seams has found."""
        with self._site() as site:
            return self._settle_on(site, lambda task, found: (found, seams.complaint(task, found)))

    def perform(self, *, planning: bool = False) -> tuple[Any, report.Report]:
        with self._site() as site:
            return self._settle_on(site, functools.partial(self._run, planning=planning))

    def _run(self, task: Task, found: Outline, planning: bool) -> tuple[Any, report.Report]:
        asked, count, site = self._asked, self._checked.state_count, task.site
        chosen = targets.choose(task, found, self._checked.out, count, planning=planning)
        run, hasty = Run(task, found, chosen, count), not (asked.measured or self._limit)
        with progress.shown(asked.progress) as tell:
            job = run.create(self._limit, asked.rounds, asked.until, tell, hasty=hasty)
            with contextlib.closing(job):
                try:
                    site.shortage = None
                    job.plan()
                    done = report.read(job, task, self._whole_bytes, ran=False)
                    if done.segments > 1 and not self._part:
                        if complaint := seams.complaint(task, found):
                            warn(complaint)
                    if not planning:
                        job.run()
                        done = report.read(job, task, self._whole_bytes, ran=True)
                except OutOfMemoryError as error:
                    self._begun = run.begun
                    raise error from site.shortage
        peak, limit = done.peak_bytes or 0, self._limit + self._whole_bytes
        if self._limit and peak > 1.25 * limit:
            self._warn(
                f"the peak was {size_text(peak)}, and the limit {size_text(limit)}: the function "
                "keeps memory, or takes more for some data or shapes than for its samples"
            )
        return run.returned, done
