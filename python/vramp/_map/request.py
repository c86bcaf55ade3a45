"""From the caller's arguments to a finished job: checks, the device, the trial, and the run."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from vramp import _pool
from vramp._errors import ArgumentError, Error, OutOfMemoryError, warn
from vramp._library import PoolStats, lib
from vramp._map import arrays, backends, domain, progress, report, targets, trial
from vramp._map.arrays import HostArray, Whole
from vramp._map.call import Signature, Site
from vramp._map.run import Run
from vramp._map.segment import Window
from vramp._map.task import Task
from vramp._sizes import Size, as_bytes

# Each job plans for all that is free, and counts all that is allocated; so they take turns.
_turns: dict[str, threading.RLock] = {}
os.register_at_fork(after_in_child=_turns.clear)

T = TypeVar("T")

_UNSPLIT = ". To pass it unsplit, wrap it in vramp.whole()."


@dataclass(frozen=True, kw_only=True)
class Request:
    fn: Callable[..., Any]
    arguments: Sequence[Any]
    halo: Any = None
    mask: Any = None
    align: Any = None
    limit: Size | None = None
    device: _pool.Device = None
    backend: str | None = None
    out: Any = None
    progress: Any = False
    state: Any = None
    rounds: int = 1
    until: Callable[..., object] | None = None
    window: Window | None = None
    measured: bool = False  # its report will be read


def _warn_of_layers(fn: Any) -> None:
    """These take statistics over whatever they are given, or draw random numbers."""
    for name, layer in fn.named_modules() if backends.is_module(fn) else ():
        kinds = {kind.__name__ for kind in type(layer).__mro__}
        remembers = getattr(layer, "running_mean", None) is not None and not layer.training
        drops = "_DropoutNd" in kinds and layer.training and layer.p > 0
        if drops or (kinds & {"_NormBase", "GroupNorm"} and not remembers):
            cure = (
                " Call .eval() on the model." if layer.training and "GroupNorm" not in kinds else ""
            )
            kind = type(layer).__name__
            warn(f"the layer {name!r}, a {kind}, makes results depend on the split.{cure}")
            return


class Order:
    """Checks a request, and opens no device before it is performed."""

    def __init__(self, request: Request) -> None:
        self._request = r = request
        if not callable(r.fn):
            raise TypeError(f"the first argument is {arrays.kind_of(r.fn)}, and not a function")
        progress.check(r.progress)
        backends.check_name(r.backend)
        as_bytes(r.limit or 0, "limit", whole=100)
        several = isinstance(r.state, tuple | list)
        states = [] if r.state is None else list(r.state) if several else [r.state]
        self._state_count = len(states)
        self._signature = signature = Signature.of(r.fn, len(states) + len(r.arguments))
        self._arguments: list[HostArray | Whole] = [
            arrays.accept(state, signature.name(f"state[{i}]" if several else "state", i))
            for i, state in enumerate(states)
        ]
        for i, each in enumerate(r.arguments):
            name = signature.name(f"arrays[{i}]", len(states) + i)
            if not isinstance(each, Whole):
                self._arguments.append(arrays.accept(each, name, _UNSPLIT))
            else:
                is_array = arrays.is_host_array(each.value)
                self._arguments.append(Whole(arrays.accept(each.value, name)) if is_array else each)
        self._inputs = [each for each in self._arguments if isinstance(each, HostArray)]
        if not self._inputs:
            raise ArgumentError("there is no array to split")
        self.domain = domain.read(self._inputs, r.halo, r.mask, r.align)
        self._out = targets.read_out(r.out)
        self._whole_bytes = self._limit = 0
        self._begun = False  # something of the caller's may have been written

    @contextlib.contextmanager
    def _site(self) -> Iterator[Site]:
        r = self._request
        backend, pool = backends.choose(r.backend, r.device, r.fn, self._inputs[0].original)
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

    def _prepare(self, site: Site) -> Callable[[domain.Domain], Task]:
        r = self._request
        wholes = [a.value for a in self._arguments if isinstance(a, Whole)]
        wholes = [value for value in wholes if isinstance(value, HostArray)]
        for array in (*self._inputs, *wholes):
            site.check(array)
        self._whole_bytes = sum(array.data.nbytes for array in wholes)
        limit = as_bytes(r.limit or 0, "limit", site.pool.total_bytes)
        if 0 < limit <= self._whole_bytes:
            raise OutOfMemoryError(
                f"{', '.join(array.name for array in wholes)}: whole arguments need "
                f"{self._whole_bytes} bytes, and the limit is {limit} bytes"
            )
        self._limit = limit and limit - self._whole_bytes

        def place(value: Any) -> Any:
            if not isinstance(value, HostArray):
                return value
            return site.upload(value.data, domain.layout_of(value, domain.NOWHERE), ())

        arguments = [place(a.value) if isinstance(a, Whole) else a for a in self._arguments]
        window = None
        if self._signature.wants_segment:
            origin = (0,) * len(self.domain.axes)
            window = r.window or Window(origin, self.domain.box, self.domain.count_items())
        site.release_caches()
        room = min(self._limit or site.pool.total_bytes, site.pool.info().limit_bytes)
        return lambda where: Task(r.fn, arguments, where, site, room, window)

    def _deeper(
        self, task_on: Callable[[domain.Domain], Task]
    ) -> Iterator[tuple[Task, trial.Outline]]:
        """With no halo, ways to cut more than the first axis, as far as a sample allows them."""
        for count in range(2, len(self.domain.axes) + 1):
            task = task_on(self.domain.cutting(range(count)))
            if count - 1 not in task.domain.split:
                continue
            try:
                found = trial.outline(task)
                if not trial.acts_on_items(task, found):
                    return
            except OutOfMemoryError:
                continue
            except Exception:  # the function needs that axis whole
                return
            yield task, found

    def _settle_on(self, site: Site, act: Callable[[Task, trial.Outline], T]) -> T:
        r, task_on = self._request, self._prepare(site)
        try:
            task = task_on(self.domain)
            return act(task, trial.outline(task))
        except OutOfMemoryError as error:
            if (
                r.halo is not None
                or r.mask is not None
                or len(self.domain.axes) == 1
                or self._begun
            ):
                raise
            refusal = error
        for task, found in self._deeper(task_on):
            try:
                return act(task, found)
            except OutOfMemoryError as error:
                if self._begun:
                    raise
                refusal = error
        raise OutOfMemoryError(
            f"{refusal}. Without a halo, an axis after the first is cut only if a sample shows "
            "that the function does not work along it; halo= says which axes may be cut."
        ) from refusal.__cause__

    def outline(self) -> tuple[domain.Domain, trial.Outline]:
        with self._site() as site:
            return self._settle_on(site, lambda task, found: (task.domain, found))

    def perform(self, *, planning: bool = False) -> tuple[Any, report.Report]:
        _warn_of_layers(self._request.fn)
        with self._site() as site:
            return self._settle_on(site, lambda task, found: self._run(task, found, planning))

    def _run(self, task: Task, found: trial.Outline, planning: bool) -> tuple[Any, report.Report]:
        r, site = self._request, task.site
        chosen = targets.choose(task, found, self._out, self._state_count, planning=planning)
        run = Run(task, found, chosen, self._state_count)
        cut_axes = tuple(at for i, at in task.layouts[0].axes.items() if task.domain.axes[i].cut)
        site.shortage = None
        with (
            progress.shown(r.progress) as tell,
            contextlib.closing(
                run.create(self._limit, r.rounds, r.until, tell, hasty=not r.measured)
            ) as job,
        ):
            try:
                job.plan() if planning else job.run()
            except OutOfMemoryError as error:
                self._begun = run.begun
                raise error from site.shortage
            return run.returned, report.read(
                job, site, cut_axes, self._whole_bytes, ran=not planning
            )
