"""The three calls."""

import operator
from collections.abc import Callable
from typing import Any

from vramp import _pool
from vramp._errors import ArgumentError, clear_frames
from vramp._library import SIZE_MAX
from vramp._map import modules
from vramp._map.order import Order
from vramp._map.report import Report
from vramp._map.request import Request
from vramp._sizes import Size


def _perform(request: Request, *, planning: bool = False) -> tuple[Any, Report]:
    try:
        modules.warn_of_layers(request.fn)
        return Order(request).perform(planning=planning)
    except BaseException as error:
        clear_frames(error)
        raise


def map(
    fn: Callable[..., Any],
    /,
    *arrays: Any,
    halo: Any = None,
    mask: Any = None,
    align: Any = None,
    limit: Size | None = None,
    device: _pool.Device = None,
    backend: str | None = None,
    out: Any = None,
    progress: Any = None,
    report: bool = False,
) -> Any:
    """Gives fn(*arrays), computed in segments that fit the device.

    arrays: NumPy arrays, memory maps or CPU tensors, with any strides; or `vramp.whole(x)`.
    halo: how far an item's result reaches: a number for all axes, or one for each from the first,
        or after `...` up to the last. None, or no entry, keeps an axis whole. Without a halo or a
        mask, `fn` is taken to treat the rows along the first axis each on its own.
    mask: the items to compute. Elsewhere results are 0, or as they were in `out`.
    align: cuts fall on multiples of it, for a function that pools or strides.
    limit: the most device memory to plan for. By default, what is free.
    device: "host", "cuda:1" or the like. By default the current GPU, or else the host.
    backend: the arrays that `fn` gets: "numpy", "cupy" or "torch".
    out: an array for each result, or None. It may be one of `arrays`.
    progress: True for a tqdm bar, False for none, a bar of your own, or a function of the items
        done and in all. By default, a long run on a terminal gets a bar.
    report: gives (result, report) instead.

    `fn` returns an array, or a tuple, list or dict of arrays and totals such as `vramp.Sum`. With a
    parameter named `segment` it gets a `vramp.Segment`. It is also called on a few samples, whose
    results are dropped. If it runs out of memory the segment is split; any other exception reaches
    the caller as it is.
    """
    request = Request(
        fn=fn,
        arguments=arrays,
        halo=halo,
        mask=mask,
        align=align,
        limit=limit,
        device=device,
        backend=backend,
        out=out,
        progress=progress,
        measured=report,
    )
    result = _perform(request)
    return result if report else result[0]


def _check_rounds(state: Any, rounds: Any) -> int:
    if state is None or (isinstance(state, tuple | list) and not state):
        raise ArgumentError("state holds no array, and rounds need some")
    if isinstance(rounds, bool) or not hasattr(rounds, "__index__"):
        raise TypeError(f"rounds is a whole number, and not {rounds!r}")
    if not 1 <= (count := operator.index(rounds)) <= SIZE_MAX:
        raise ArgumentError(f"rounds is {count}, and must be from 1 to {SIZE_MAX}")
    return count


def iterate(
    step: Callable[..., Any],
    state: Any,
    /,
    *arrays: Any,
    rounds: int,
    until: Callable[..., object] | None = None,
    halo: Any = None,
    mask: Any = None,
    align: Any = None,
    limit: Size | None = None,
    device: _pool.Device = None,
    backend: str | None = None,
    out: Any = None,
    progress: Any = None,
    report: bool = False,
) -> Any:
    """Repeats state = step(*state, *arrays), and gives what the last round returned.

    state: an array, or a tuple of them. It is left as it is, unless it is also given as `out`.
    step: returns the new state, and after it any totals or other arrays. Every segment sees the
        state of the round before, in its halo too.
    rounds: the most to run.
    until: called with the totals after each round. A true result ends the run.

    The rest is as for `vramp.map`. Outside a mask, the state keeps its first values.
    """
    if until is not None and not callable(until):
        raise TypeError(f"until is a function of the totals, and not {until!r}")
    request = Request(
        fn=step,
        arguments=arrays,
        state=state,
        rounds=_check_rounds(state, rounds),
        until=until,
        halo=halo,
        mask=mask,
        align=align,
        limit=limit,
        device=device,
        backend=backend,
        out=out,
        progress=progress,
        measured=report,
    )
    result = _perform(request)
    return result if report else result[0]


def plan(
    fn: Callable[..., Any],
    /,
    *arrays: Any,
    state: Any = None,
    rounds: int = 1,
    halo: Any = None,
    mask: Any = None,
    align: Any = None,
    limit: Size | None = None,
    device: _pool.Device = None,
    backend: str | None = None,
    out: Any = None,
) -> Report:
    """The report of `vramp.map`, or with `state` of `vramp.iterate`, without the run.

    `fn` is called on samples alone, and no array is changed.
    """
    if state is not None or rounds != 1:
        rounds = _check_rounds(state, rounds)
    request = Request(
        fn=fn,
        arguments=arrays,
        state=state,
        rounds=rounds,
        halo=halo,
        mask=mask,
        align=align,
        limit=limit,
        device=device,
        backend=backend,
        out=out,
        measured=True,
    )
    return _perform(request, planning=True)[1]
