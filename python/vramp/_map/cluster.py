"""Dask's part in `vramp.dask.map`: blocks with halos, each of which is a `vramp.map` of its own."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from vramp._errors import ArgumentError, warn
from vramp._map import arrays, backends, domain, modules, results
from vramp._map.arrays import Shape, Whole
from vramp._map.domain import Axis, Domain
from vramp._map.modules import Modes
from vramp._map.order import Order, Part
from vramp._map.request import Request, check
from vramp._map.segment import Window
from vramp._map.trial import Outline

Chunks = dict[int, Shape]  # for each axis of the domain that is cut
T = TypeVar("T")

_SAMPLE_CELLS = 8


def _warn_the_client(message: str) -> None:
    """A worker's own warnings end in its log."""
    getattr(sys.modules.get("distributed"), "warn", warn)(message)


@dataclass(frozen=True)
class _Work:
    """What every worker gets."""

    request: Request  # with no mask, and None for each array that is cut
    modes: Modes | None
    domain: Domain  # without its mask
    split: Shape  # its axes that Dask cuts
    found: Outline | None = None

    def _act(
        self,
        act: Callable[[Order], T],
        blocks: Sequence[Any],
        cores: Sequence[slice],
        job_items: int,
    ) -> T:
        """`blocks` ends with the mask's, if there is one."""
        core = list(self.domain.box)
        for axis, part in zip(self.split, cores, strict=True):
            core[axis] = part
        box = self.domain.with_halo(tuple(core))
        window = Window(tuple(part.start for part in box), domain.within(core, box), int(job_items))
        cut = tuple(i for i, axis in enumerate(self.domain.axes) if axis.cut)
        given = iter(blocks)
        arguments = [whole or next(given) for whole in self.request.arguments]
        request = replace(self.request, arguments=arguments, mask=next(given, None))
        with self.modes.applied() if self.modes else contextlib.nullcontext():
            return act(Order(request, Part(window, cut, self.found, _warn_the_client)))

    def outline(
        self, blocks: Sequence[Any], cores: Sequence[slice], job_items: int
    ) -> tuple[Outline, str | None]:
        return self._act(Order.outline, blocks, cores, job_items)

    def compute(self, job_items: int, *given: Any) -> list[Any]:
        """`given` is the bounds of the block's core along each axis, and then the blocks."""
        cores = [slice(*map(int, bounds[0])) for bounds in given[: len(self.split)]]
        returned, _ = self._act(Order.perform, given[len(self.split) :], cores, job_items)
        assert self.found
        kept = []
        for value, layout in zip(results.unnest(returned)[1], self.found.layouts, strict=True):
            index = [slice(None)] * value.ndim
            for axis, core in zip(self.split, cores, strict=True):
                before = min(core.start, self.domain.axes[axis].halo)
                index[layout.axes[axis]] = slice(before, before + core.stop - core.start)
            kept.append(value[tuple(index)])
        return kept


def _check_results(found: Outline) -> None:
    for name, layout, total in zip(found.names, found.layouts, found.totals, strict=True):
        if total:
            raise ArgumentError(f"{name} is a total: return its terms, for Dask to reduce")
        if not isinstance(layout.dtype, np.dtype):
            raise TypeError(f"{name} has the dtype {layout.dtype}, which Dask's arrays lack")


def _fixed(whole: Whole) -> Whole:
    """As it is now, since the work is done later."""
    value = whole.value
    if dask.is_dask_collection(value):
        return Whole(value.compute())
    if arrays.is_tensor(value):
        return Whole(value.detach().clone())
    return Whole(value.copy()) if arrays.is_host_array(value) else whole


def _lazy(value: Any, name: str) -> Any:
    if isinstance(value, da.Array):
        if np.isnan(value.shape).any():
            raise ArgumentError(f"{name} has chunks of unknown size: call compute_chunk_sizes()")
        return value
    array = arrays.accept(
        value, name, ", nor a Dask array. To pass it unsplit, wrap it in vramp.whole()."
    )
    if not isinstance(array.dtype, np.dtype):
        raise TypeError(f"{name} has the dtype {array.dtype}, which Dask's arrays lack")
    return array.data


def _stand_in(array: Any) -> Any:
    """Has its shape and dtype, for the checks."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _fitted(sizes: Shape, axis: Axis) -> Shape:
    """Cuts are aligned, and far enough apart that a halo reaches into one neighbour alone."""
    cuts, least = [0], max(axis.halo, 1)
    for cut in itertools.accumulate(sizes):
        cut -= cut % axis.align
        if cut - cuts[-1] >= least and axis.length - cut >= least:
            cuts.append(cut)
    return tuple(end - start for start, end in itertools.pairwise([*cuts, axis.length]))


def _choose_chunks(first: Any, where: Domain, wanted: Any) -> Chunks:
    places = {i: where.index_in(first.ndim, i) for i, axis in enumerate(where.axes) if axis.cut}
    own = first.chunks if isinstance(first, da.Array) else None
    if wanted is None and own is None or isinstance(wanted, str):
        wanted = {at: wanted or "auto" for at in places.values()}
    if isinstance(wanted, dict):
        wanted = [wanted.get(at, wanted.get(at - first.ndim)) for at in range(first.ndim)]
    if isinstance(wanted, tuple | list) and len(wanted) == first.ndim:
        kept = [own[at] if own and at in places.values() else -1 for at in range(first.ndim)]
        wanted = tuple(old if new is None else new for new, old in zip(wanted, kept, strict=True))
    sizes = (
        first.chunks
        if wanted is None
        else da.core.normalize_chunks(wanted, first.shape, dtype=first.dtype, previous_chunks=own)
    )
    chunks = {i: _fitted(sizes[at], where.axes[i]) for i, at in places.items()}
    return {i: each for i, each in chunks.items() if len(each) > 1}


def _in_blocks(array: Any, where: Domain, chunks: Chunks) -> Any:
    places = {where.index_in(array.ndim, axis): axis for axis in chunks}
    sizes = tuple(chunks[places[at]] if at in places else -1 for at in range(array.ndim))
    return (
        array.rechunk(sizes)
        if isinstance(array, da.Array)
        else da.from_array(array, sizes, name=False)
    )


def _with_halos(array: Any, where: Domain, chunks: Chunks) -> Any:
    depth = {where.index_in(array.ndim, axis): where.axes[axis].halo for axis in chunks}
    return da.overlap.overlap_internal(array, depth) if any(depth.values()) else array


def _sample(blocks: Sequence[Any], where: Domain, cut: Shape) -> tuple[list[Any], list[slice]]:
    """A corner, and its core."""
    core = tuple(
        slice(0, min(_SAMPLE_CELLS * axis.align, axis.length) if i in cut else axis.length)
        for i, axis in enumerate(where.axes)
    )
    box, parts = where.with_halo(core), []
    for array in blocks:
        index = {where.index_in(array.ndim, axis): box[axis] for axis in cut}
        parts.append(array[tuple(index.get(at, slice(None)) for at in range(array.ndim))])
    return parts, [core[axis] for axis in cut]


def _pick(number: int, block: list[Any]) -> Any:
    return block[number]


def _assemble(
    work: _Work, found: Outline, blocks: Sequence[Any], chunks: Chunks, job_items: Any
) -> list[Any]:
    where, cut = work.domain, work.split
    # One key for all blocks, so that a model's weights go to each worker once.
    pairs: list[Any] = [dask.delayed(work, traverse=False), None, job_items, None]
    for axis, sizes in chunks.items():
        bounds = np.array(list(itertools.pairwise([0, *itertools.accumulate(sizes)])))
        pairs += [da.from_array(bounds, (1, 2)), (f"axis {axis}", "bounds")]
    for k, array in enumerate(blocks):
        places = {where.index_in(array.ndim, axis): axis for axis in cut}
        index = [f"axis {places[at]}" if at in places else f"{k} {at}" for at in range(array.ndim)]
        pairs += [_with_halos(array, where, chunks), tuple(index)]
    grid = tuple(f"axis {axis}" for axis in cut)
    nothing = np.empty((0,) * len(cut), object)
    done = da.blockwise(
        _Work.compute,
        grid,
        *pairs,
        concatenate=True,
        align_arrays=False,
        meta=nothing,
        token="vramp-map",
    )
    assembled = []
    for number, result in enumerate(found.layouts):
        places = {result.axes[axis]: axis for axis in cut}
        index = [
            f"axis {places[at]}" if at in places else f"new {at}" for at in range(len(result.shape))
        ]
        assembled.append(
            da.blockwise(
                functools.partial(_pick, number),
                tuple(index),
                done,
                grid,
                new_axes={f"new {at}": n for at, n in enumerate(result.shape) if at not in places},
                adjust_chunks={f"axis {axis}": sizes for axis, sizes in chunks.items()},
                meta=np.empty((0,) * len(result.shape), result.dtype),
                token="vramp-result",
            )
        )
    return assembled


def _find_domain(request: Request, lazy: Sequence[Any], mask: Any) -> Domain:
    """By the checks of `vramp.map`, on arrays that have just the shapes and dtypes."""
    stand_ins = map(_stand_in, lazy)
    arguments = [whole or next(stand_ins) for whole in request.arguments]
    if mask is not None:
        mask = np.broadcast_to(domain.read_mask(np.zeros(1, mask.dtype)), mask.shape)
    return check(replace(request, arguments=arguments, mask=mask)).ways[0]


def spread(request: Request, chunks: Any) -> Any:
    given, mask = request.arguments, None if request.mask is None else _lazy(request.mask, "mask")
    to_cut = {i: each for i, each in enumerate(given) if not isinstance(each, Whole)}
    lazy = [_lazy(each, f"arrays[{i}]") for i, each in to_cut.items()]
    request = replace(
        request,
        fn=modules.copied(request.fn) if modules.is_module(request.fn) else request.fn,
        arguments=[None if i in to_cut else _fixed(each) for i, each in enumerate(given)],
        mask=None,
        backend=request.backend or backends.implied(request.fn, next(iter(to_cut.values()), None)),
    )
    where = _find_domain(request, lazy, mask)
    modules.warn_of_layers(request.fn)
    sizes = _choose_chunks(lazy[0], where, chunks)
    blocks = [_in_blocks(array, where, sizes) for array in lazy]
    if mask is not None:
        mask = _in_blocks(mask.reshape(where.shape), where, sizes)
        blocks.append(mask.map_blocks(domain.read_mask, meta=np.empty((0,) * mask.ndim, bool)))
    job_items = where.count_items() if mask is None else blocks[-1].sum()
    work = _Work(request, Modes.now(), replace(where, mask=None), tuple(sizes))
    sample = _sample(blocks, where, work.split)
    first = dask.delayed(_Work.outline)(dask.delayed(work, traverse=False), *sample, job_items)
    (found, complaint), job_items = dask.compute(first, job_items)
    _check_results(found)
    if complaint:
        warn(complaint)
    work = replace(work, found=found)
    return found.nest.fill(_assemble(work, found, blocks, sizes, int(job_items)))
