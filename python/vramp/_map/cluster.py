"""Dask's part in `vramp.dask.map`: blocks with halos, each of which is a `vramp.map` of its own."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from vramp._errors import ArgumentError
from vramp._map import arrays, domain, results
from vramp._map.arrays import Shape, Whole
from vramp._map.domain import Axis, Box, Domain
from vramp._map.request import Order, Request
from vramp._map.results import Nest
from vramp._map.segment import Window

Chunks = dict[int, Shape]  # for each axis of the domain that is cut


@dataclass(frozen=True)
class _Result:
    shape: Shape
    dtype: Any
    axes: dict[int, int]  # for each axis that Dask cuts, the result's


@dataclass(frozen=True)
class _Work:
    """What every worker gets."""

    fn: Callable[..., Any]
    wholes: dict[int, Any]  # by position among the arguments
    options: dict[str, Any]
    domain: Domain  # without its mask
    cut: Shape
    masked: bool
    results: tuple[_Result, ...] = ()

    def order(self, blocks: Sequence[Any], cores: Sequence[slice], job_items: int) -> Order:
        """`blocks` ends with the mask's, if there is one."""
        whole_core = list(self.domain.box)
        for axis, core in zip(self.cut, cores, strict=True):
            whole_core[axis] = core
        box = self.domain.with_halo(tuple(whole_core))
        inner = (
            slice(c.start - b.start, c.stop - b.start) for c, b in zip(whole_core, box, strict=True)
        )
        arguments = list(blocks[: len(blocks) - self.masked])
        for position, value in sorted(self.wholes.items()):
            arguments.insert(position, Whole(value))
        return Order(
            Request(
                fn=self.fn,
                arguments=arguments,
                mask=blocks[-1] if self.masked else None,
                window=Window(tuple(part.start for part in box), tuple(inner), int(job_items)),
                **self.options,
            )
        )

    def outline(
        self, blocks: Sequence[Any], cores: Sequence[slice], job_items: int
    ) -> tuple[Nest, list[_Result]]:
        order = self.order(blocks, cores, job_items)
        _, found = order.outline()
        described = []
        for name, layout, total in zip(found.names, found.layouts, found.totals, strict=True):
            if total:
                raise ArgumentError(f"{name} is a total: return its terms, for Dask to reduce")
            if not isinstance(layout.dtype, np.dtype):
                raise TypeError(f"{name} has the dtype {layout.dtype}, which Dask's arrays lack")
            described.append(
                _Result(layout.shape, layout.dtype, {a: layout.axes[a] for a in self.cut})
            )
        return found.nest, described

    def __call__(self, job_items: int, *given: Any) -> list[Any]:
        """`given` is the bounds of the block's core along each axis, and then the blocks."""
        cores = [slice(*map(int, bounds[0])) for bounds in given[: len(self.cut)]]
        returned, _ = self.order(given[len(self.cut) :], cores, job_items).perform()
        kept: list[Any] = []
        for value, result in zip(results.unnest(returned)[1], self.results, strict=True):
            index, shape = [slice(None)] * len(result.shape), list(result.shape)
            for axis, core in zip(self.cut, cores, strict=True):
                at, before = result.axes[axis], min(core.start, self.domain.axes[axis].halo)
                shape[at] = core.stop - core.start
                index[at] = slice(before, before + shape[at])
            part = np.asarray(value)[tuple(index)] if np.ndim(value) == len(shape) else value
            if part.shape != tuple(shape) or part.dtype != result.dtype:
                raise ArgumentError(
                    f"result {len(kept)} has the shape {part.shape} and dtype {part.dtype} in one "
                    f"block, but by the first call {tuple(shape)} and {result.dtype}"
                )
            kept.append(part)
        return kept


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
    if wanted is not None or own is None:
        if wanted is None or isinstance(wanted, str):
            wanted = tuple(
                wanted or "auto" if at in places.values() else -1 for at in range(first.ndim)
            )
        own = da.core.normalize_chunks(wanted, first.shape, dtype=first.dtype, previous_chunks=own)
    chunks = {i: _fitted(own[at], where.axes[i]) for i, at in places.items()}
    return {i: sizes for i, sizes in chunks.items() if len(sizes) > 1}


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
    """A corner that is just large enough to be cut along the same axes."""
    core: Box = tuple(
        slice(0, min(16 * axis.align if axis.halo else 4 * axis.align, axis.length))
        if i in cut
        else slice(0, axis.length)
        for i, axis in enumerate(where.axes)
    )
    box, parts = where.with_halo(core), []
    for array in blocks:
        index = {where.index_in(array.ndim, axis): box[axis] for axis in cut}
        parts.append(array[tuple(index.get(at, slice(None)) for at in range(array.ndim))])
    return parts, [core[axis] for axis in cut]


def _pick(number: int, block: list[Any]) -> Any:
    return block[number]


def _perform(work: _Work, job_items: int, *given: Any) -> list[Any]:
    return work(job_items, *given)


def _assemble(work: _Work, blocks: Sequence[Any], chunks: Chunks, job_items: Any) -> list[Any]:
    where, cut = work.domain, work.cut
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
        _perform,
        grid,
        *pairs,
        concatenate=True,
        align_arrays=False,
        meta=nothing,
        token="vramp-map",
    )
    assembled = []
    for number, result in enumerate(work.results):
        places = {at: axis for axis, at in result.axes.items()}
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


def spread(
    fn: Callable[..., Any],
    given: Sequence[Any],
    halo: Any,
    mask: Any,
    align: Any,
    chunks: Any,
    options: dict[str, Any],
) -> Any:
    wholes = {i: each.value for i, each in enumerate(given) if isinstance(each, Whole)}
    for i, value in wholes.items():
        wholes[i] = value.compute() if dask.is_dask_collection(value) else value
    lazy = {i: _lazy(each, f"arrays[{i}]") for i, each in enumerate(given) if i not in wholes}
    mask = None if mask is None else _lazy(mask, "mask")
    stand_ins = [_stand_in(lazy[i]) if i in lazy else Whole(None) for i in range(len(given))]
    checked = Request(fn=fn, arguments=stand_ins, halo=halo, align=align, **options)
    shape_alone = (
        None
        if mask is None
        else np.broadcast_to(domain.read_mask(np.zeros(1, mask.dtype)), mask.shape)
    )
    where = Order(replace(checked, mask=shape_alone)).domain
    sizes = _choose_chunks(next(iter(lazy.values())), where, chunks)
    blocks = [_in_blocks(array, where, sizes) for array in lazy.values()]
    job_items: Any = 0 if mask is not None else where.count_items()
    if mask is not None:
        blocks.append(
            _in_blocks(mask.reshape(where.shape), where, sizes).map_blocks(
                domain.read_mask, meta=np.empty((0,) * len(where.shape), bool)
            )
        )
        job_items = blocks[-1].sum()
    options = {**options, "halo": halo, "align": align}
    work = _Work(fn, wholes, options, replace(where, mask=None), tuple(sizes), mask is not None)
    first = dask.delayed(_Work.outline)(
        dask.delayed(work, traverse=False), *_sample(blocks, where, work.cut), job_items
    )
    (nest, found), job_items = dask.compute(first, job_items)
    return nest.fill(_assemble(replace(work, results=tuple(found)), blocks, sizes, int(job_items)))
