"""The caller's arrays, each seen as a NumPy array on the same bytes."""

import math
import mmap
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vramp import _elements
from vramp._errors import ArgumentError
from vramp._managed.array import ManagedArray

# NumPy's, or PyTorch's where NumPy has none, as for bfloat16.
DType = Any
Shape = tuple[int, ...]

_IN_BOTH = {"bool", "complex64", "complex128", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Whole:
    value: Any


def whole(value: Any) -> Whole:
    """Marks an argument that every segment gets all of.

    A NumPy array or CPU tensor is copied to the device once. Anything else is passed as it is.
    """
    return Whole(value)


@dataclass(frozen=True, eq=False)
class HostArray:
    name: str
    data: Any  # holds integers in place of a type that NumPy lacks
    dtype: DType
    original: Any


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_host_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | ManagedArray) or (is_tensor(value) and value.is_cpu)


def dtype_of(array: Any) -> DType:
    name = str(array.dtype).removeprefix("torch.") if is_tensor(array) else None
    return np.dtype(name) if name in _IN_BOTH else array.dtype


def same_dtype(one: DType, other: DType) -> bool:
    return isinstance(one, np.dtype) == isinstance(other, np.dtype) and bool(one == other)


def same_but_for_order(one: DType, other: DType) -> bool:
    return same_dtype(one, other) or (
        isinstance(one, np.dtype) and same_dtype(one.newbyteorder(), other)
    )


def stand_in(dtype: DType) -> DType:
    return dtype if isinstance(dtype, np.dtype) else np.dtype(f"i{dtype.itemsize}")


def kind_of(value: object) -> str:
    kind = type(value)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__.split('.')[0]}."
    return "None" if value is None else f"of type {module}{kind.__name__}"


def check_plain(array: Any, name: str) -> None:
    """Refuses an array that is more than its bytes."""
    if is_tensor(array):
        if str(array.layout) != "torch.strided" or array.is_quantized or array.is_nested:
            raise TypeError(f"{name} is a sparse, quantized or nested tensor: make it a dense one")
    elif isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(f"{name} is a masked array: use its .filled(), and give vramp a mask=")
    elif not _elements.are_plain(array.dtype):
        raise TypeError(f"{name} has the dtype {array.dtype}, whose elements are not plain bytes")


def accept(value: Any, name: str, advice: str = "", *, written: bool = False) -> HostArray:
    if not is_host_array(value):
        if is_tensor(value) or hasattr(value, "__cuda_array_interface__"):
            raise TypeError(f"{name} is not in the CPU's memory, as it has to be{advice}")
        raise TypeError(
            f"{name} is {kind_of(value)}, and not a NumPy array, memory map or CPU tensor{advice}"
        )
    check_plain(value, name)
    dtype = dtype_of(value)
    if isinstance(value, ManagedArray):
        return HostArray(name, value._on_host(writable=written), dtype, value)
    if not is_tensor(value):
        return HostArray(name, np.asarray(value), dtype, value)
    tensor = value.detach().resolve_conj().resolve_neg()
    bits = tensor.view(getattr(sys.modules["torch"], stand_in(dtype).name))
    return HostArray(name, bits.numpy(), dtype, value)


def accept_out(value: Any, name: str) -> HostArray:
    array = accept(value, name, written=True)
    data = array.data
    if not data.flags.writeable or (is_tensor(value) and (value.is_conj() or value.is_neg())):
        raise ArgumentError(f"{name} is read-only")
    if data.size and has_repeats(data):
        raise ArgumentError(f"{name} has elements that share their memory, as a broadcast has")
    return array


def has_repeats(data: Any) -> bool:
    reach = data.itemsize
    for stride, length in sorted(zip(map(abs, data.strides), data.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def address_of(data: Any) -> int:
    return int(data.__array_interface__["data"][0])


def are_same(one: HostArray, other: HostArray) -> bool:
    def facts(data: Any) -> object:
        strides = [step for step, n in zip(data.strides, data.shape, strict=True) if n > 1]
        return address_of(data), data.shape, strides

    return facts(one.data) == facts(other.data) and same_dtype(one.dtype, other.dtype)


def _in_file(data: Any) -> tuple[tuple[int, int], int, int] | None:
    """For a view of a memory map: the file, and the bounds of its bytes there."""
    root = data
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or not root.filename or not os.path.exists(root.filename):
        return None
    status, start = os.stat(root.filename), root.offset + address_of(data) - address_of(root)
    first, end = _elements.bounds(start, data.shape, data.strides, data.itemsize)
    return (status.st_dev, status.st_ino), first, end


def overlap(one: Any, other: Any) -> bool:
    if np.may_share_memory(one, other):
        return bool(np.may_share_memory(one, other, max_work=100_000))  # which errs towards yes
    a, b = _in_file(one), _in_file(other)  # a file may be mapped twice
    return bool(a and b and one.size and a[0] == b[0] and a[1] < b[2] and b[1] < a[2])


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """The axes, slowest first. Those whose stride says nothing stay where they are."""
    telling = [axis for axis, length in enumerate(shape) if length > 1 and strides[axis]]
    ranked = iter(sorted(telling, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in telling else axis for axis in range(len(shape)))


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def create(name: str, shape: Shape, dtype: DType, order: Shape, *, tensor: bool) -> HostArray:
    """Zeros, which take no memory until they are written."""
    data = np.zeros([shape[axis] for axis in order], stand_in(dtype))
    data = data if list(order) == sorted(order) else data.transpose(inverse(order))
    original = data
    if not isinstance(dtype, np.dtype):
        original = sys.modules["torch"].from_numpy(data).view(dtype)
    elif tensor and dtype.name in _IN_BOTH and dtype.isnative:
        original = sys.modules["torch"].from_numpy(data)
    return HostArray(name, data, dtype, original)


def addresses_for(name: str, shape: Shape, dtype: DType) -> HostArray:
    """An array that is never touched. Being read-only, it may be larger than the RAM."""
    size, bits = math.prod(shape), stand_in(dtype)
    pages = mmap.mmap(-1, max(size * bits.itemsize, 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return HostArray(name, np.frombuffer(pages, bits, size).reshape(shape), dtype, None)
