"""Where results go: `out`, or new arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vramp._errors import ArgumentError
from vramp._map import arrays, results
from vramp._map.arrays import HostArray
from vramp._map.domain import Layout
from vramp._map.task import Task
from vramp._map.trial import Outline


def read_out(out: Any) -> dict[Any, HostArray]:
    """By the result's position, or its key."""
    nest, values = results.unnest(out)
    if not values:
        raise ArgumentError("out is empty: give it the arrays that are to be filled")
    named = zip(nest.keys, values, nest.names("out"), strict=True)
    return {key: arrays.accept_out(value, name) for key, value, name in named if value is not None}


def _check_fit(array: HostArray, layout: Layout, name: str) -> None:
    if array.data.shape != layout.shape:
        raise ArgumentError(
            f"{array.name} has the shape {array.data.shape}, but {name} has {layout.shape}"
        )
    if not arrays.same_but_for_order(array.dtype, layout.dtype):
        raise TypeError(f"{array.name} has the dtype {array.dtype}, but {name} has {layout.dtype}")


def _check_state(task: Task, found: Outline, count: int) -> None:
    if len(found.layouts) < count or any(found.totals[:count]):
        raise ArgumentError(
            f"the function returned {found.nest}, but its first {count} results must be the arrays "
            "of the new state. Totals come after them."
        )
    for i, (state, layout) in enumerate(zip(task.inputs[:count], found.layouts, strict=False)):
        _check_fit(state, layout, found.names[i])
        if layout.axes != task.layouts[i].axes:
            raise ArgumentError(f"{found.names[i]} has its axes in another order than {state.name}")


def _match(given: dict[Any, HostArray], found: Outline) -> list[HostArray | None]:
    keys = found.nest.keys
    if found.nest.kind is dict and not set(given) <= set(keys):
        given = {keys[k] if k in range(len(keys)) else k: array for k, array in given.items()}
    for key, array in given.items():
        if key not in keys:
            raise ArgumentError(f"{array.name} has no result: the function returned {found.nest}")
        i = keys.index(key)
        if found.totals[i]:
            raise ArgumentError(
                f"{array.name} is for {found.names[i]}, which is a total: give None"
            )
        _check_fit(array, found.layouts[i], found.names[i])
    return [given.get(key) for key in keys]


def _check_overlaps(
    chosen: Sequence[HostArray | None], task: Task, found: Outline, count: int
) -> None:
    """An output may be its own state, or in one round any input that is cut as it is."""
    given = [(i, array) for i, array in enumerate(chosen) if array]
    for (_, one), (_, other) in itertools.combinations(given, 2):
        if arrays.overlap(one.data, other.data):
            raise ArgumentError(f"{one.name} overlaps {other.name}")
    for i, array in given:
        touched = [k for k, each in enumerate(task.inputs) if arrays.overlap(array.data, each.data)]
        for k in touched:
            allowed = k == i < count if count else len(touched) == 1
            same = arrays.are_same(array, task.inputs[k])
            if not (allowed and same and task.layouts[k].axes == found.layouts[i].axes):
                raise ArgumentError(
                    f"{array.name} overlaps {task.inputs[k].name}, which is still to be read. To "
                    "work in place, give the very same array, and only once."
                )
        if task.domain.mask is not None and arrays.overlap(array.data, task.domain.mask):
            raise ArgumentError(f"{array.name} overlaps mask")


def choose(
    task: Task, found: Outline, given: dict[Any, HostArray], state_count: int, *, planning: bool
) -> list[HostArray | None]:
    """An array for each result, or None for a total. State has its first values."""
    _check_state(task, found, state_count)
    chosen = _match(given, found)
    _check_overlaps(chosen, task, found, state_count)
    for i, (name, layout) in enumerate(zip(found.names, found.layouts, strict=True)):
        array, state = chosen[i], task.inputs[i] if i < state_count else None
        if found.totals[i] or (array and state and arrays.are_same(array, state)):
            continue
        if state and (planning or not array):
            layout = replace(layout, memory=task.layouts[i].memory)
            array = None
        if not array and planning and not state:
            array = arrays.addresses_for(name, layout.shape, layout.dtype)
        tensor = arrays.is_tensor((state or task.inputs[0]).original)
        array = array or arrays.create(
            name, layout.shape, layout.dtype, layout.memory, tensor=tensor
        )
        if state:
            np.copyto(array.data, state.data)
        chosen[i] = array
    return chosen
