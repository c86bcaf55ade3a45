"""An array in managed memory. It holds no lease itself, and takes one for each use."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vramp import _elements, _pool
from vramp._errors import ArgumentError, Error, clear_frames
from vramp._library import SIZE_MAX
from vramp._managed import export
from vramp._managed.leases import OVERWRITE, READ, WRITE, Buffer, Hold, Lease, space_of

_MODES = {"read": READ, "write": WRITE, "overwrite": OVERWRITE}

# Those that write to their array, or hand out its memory. Others get a read-only view.
_WRITING_MEMBERS = {
    "fill",
    "sort",
    "partition",
    "put",
    "setfield",
    "byteswap",
    "flat",
    "data",
    "ctypes",
}
_WRITING_FUNCTIONS = {
    "copyto",
    "put",
    "putmask",
    "place",
    "put_along_axis",
    "fill_diagonal",
    "nan_to_num",
}


class _Bytes:
    """The base of NumPy's views, which keeps `owner` until the last of them is gone."""

    def __init__(self, first: int, end: int, owner: object, *, writable: bool) -> None:
        self.owner = owner
        data = (first, not writable)
        self.__array_interface__ = {
            "version": 3,
            "shape": (end - first,),
            "typestr": "|u1",
            "data": data,
        }


class _Ghost(np.ndarray):  # type: ignore[misc]
    """For working out shapes and strides. Its memory is closed, also to a debugger."""

    def __repr__(self) -> str:
        return "<the shape of a managed array>"

    __str__ = __repr__


def _locked(copy: Any) -> Any:
    """An element of a structured array can be written to, and in a copy that would be lost."""
    copy.flags.writeable = False
    return copy


def _is_basic(index: tuple[Any, ...]) -> bool:
    kinds = int | np.integer | slice
    return all(
        i is None or i is ... or (isinstance(i, kinds) and not isinstance(i, bool)) for i in index
    )


class ManagedArray(np.lib.mixins.NDArrayOperatorsMixin):  # type: ignore[misc]
    """See `vramp.managed_array`. Its slices are managed arrays on the same memory."""

    __module__ = "vramp"

    def __init__(
        self,
        buffer: Buffer,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: Any,
    ) -> None:
        self._buffer, self._address = buffer, address
        self._shape, self._strides, self._dtype = shape, strides, dtype
        self._first, self._end = _elements.bounds(address, shape, strides, dtype.itemsize)

    shape = property(lambda self: self._shape)
    strides = property(lambda self: self._strides)
    dtype = property(lambda self: self._dtype)
    ndim = property(lambda self: len(self._shape))
    size = property(lambda self: math.prod(self._shape))
    itemsize = property(lambda self: self._dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    device = property(lambda self: self._buffer.space.name)

    def __repr__(self) -> str:
        return (
            f"<vramp.ManagedArray of shape {self.shape} and dtype {self.dtype}, for {self.device}>"
        )

    # ---- Views ----

    def _view(self, kind: Any, owner: object, *, writable: bool = True, shift: int = 0) -> Any:
        memory = _Bytes(self._first + shift, self._end + shift, owner, writable=writable)
        offset = self._address - self._first
        return kind(self.shape, self.dtype, np.asarray(memory), offset, self.strides)

    def _ghost(self, shift: int = 0) -> Any:
        return self._view(_Ghost, self._buffer, shift=shift)

    def _on_host(self, *, writable: bool) -> Any:
        lease = Lease(self._buffer, self._first, self._end, WRITE if writable else READ, None)
        return self._view(np.ndarray, lease, writable=writable)

    def _adopt(self, value: Any) -> Any:
        """A result that lies in the buffer must not go on holding it."""
        if type(value) in (tuple, list):
            return (
                type(value)(map(self._adopt, value))
                if value and isinstance(value[0], np.ndarray)
                else value
            )
        if type(value) not in (np.ndarray, _Ghost):
            return _locked(np.array(value))[()] if isinstance(value, np.void) else value
        buffer, address = self._buffer, value.__array_interface__["data"][0]
        if type(value) is _Ghost or 0 <= address - buffer.address < buffer.nbytes:
            return ManagedArray(buffer, address, value.shape, value.strides, value.dtype)
        return value

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if options or not self._ghost().flags.c_contiguous:
            return self._apply(np.ndarray.reshape, (self, *shape), options)
        return self._adopt(self._ghost().reshape(*shape))

    def transpose(self, *axes: Any) -> Any:
        return self._adopt(self._ghost().transpose(*axes))

    T = property(transpose)

    def _part(self, index: tuple[Any, ...]) -> Any:
        return self._adopt(self._ghost()[index if ... in index else (*index, ...)])

    # ---- On the CPU ----

    def _apply(
        self,
        function: Callable[..., Any],
        args: Any,
        options: dict[str, Any],
        *,
        writes_first: bool = False,
    ) -> Any:
        def opened(value: Any, writable: bool) -> Any:
            if type(value) in (tuple, list):
                return type(value)(opened(each, writable) for each in value)
            if not isinstance(value, ManagedArray):
                return value
            return value._on_host(writable=writable)

        try:
            return self._adopt(
                function(
                    *[opened(value, writes_first and not i) for i, value in enumerate(args)],
                    **{key: opened(value, key in ("out", "dst")) for key, value in options.items()},
                )
            )
        except BaseException as error:
            clear_frames(error, "numpy")  # which hold the views
            raise

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if not copy and (dtype is None or dtype == self.dtype):
            return self._on_host(writable=True)
        if copy is False:
            raise ValueError(
                f"an array of {self.dtype} cannot become one of {dtype} without a copy"
            )
        return np.array(self._on_host(writable=False), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        result = self._apply(getattr(ufunc, method), args, options, writes_first=method == "at")
        out = options.get("out", ())
        if len(out) < 2:
            return out[0] if out else result
        return tuple(
            made if given is None else given for given, made in zip(out, result, strict=True)
        )

    def __array_function__(self, function: Any, _: object, args: Any, options: Any) -> Any:
        # Past the dispatch, which would come back here for an array in a container of another type.
        plain = getattr(function, "_implementation", function)
        writes = function.__name__ in _WRITING_FUNCTIONS
        result = self._apply(plain, args, options, writes_first=writes)
        return options["out"] if isinstance(options.get("out"), ManagedArray) else result

    def __getattr__(self, name: str) -> Any:
        if (
            name.startswith("_")
            or name in ("base", "resize", "setflags")
            or not hasattr(np.ndarray, name)
        ):
            raise AttributeError(f"a managed array has no attribute {name!r}")
        member, writes = getattr(np.ndarray, name), name in _WRITING_MEMBERS
        if not callable(member):
            return self._apply(operator.attrgetter(name), (self,), {}, writes_first=writes)
        return lambda *args, **options: self._apply(
            member, (self, *args), options, writes_first=writes
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("flat", "real", "imag"):
            self._apply(setattr, (self, name, value), {}, writes_first=True)
        elif name.startswith("_"):
            super().__setattr__(name, value)
        else:
            raise AttributeError(f"{name!r} cannot be set on a managed array")

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if not _is_basic(parts):
            return self._apply(operator.getitem, (self, index), {})
        part = self._part(parts)
        return part if part.ndim or ... in parts else _locked(part.copy())[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        parts = index if isinstance(index, tuple) else (index,)
        target = (self._part(parts), ...) if _is_basic(parts) else (self, index)
        self._apply(operator.setitem, (*target, value), {}, writes_first=True)

    def __len__(self) -> int:
        return len(self._ghost())

    def __iter__(self) -> Iterator[Any]:
        return iter(_locked(self.copy())) if self.ndim < 2 else (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self._apply(operator.contains, (self, value), {}))

    def __bytes__(self) -> bytes:
        return bytes(self.tobytes())

    def __bool__(self) -> bool:
        return bool(self._apply(bool, (self,), {}))

    def __int__(self) -> int:
        return int(self._apply(int, (self,), {}))

    def __float__(self) -> float:
        return float(self._apply(float, (self,), {}))

    def __str__(self) -> str:
        busy = any(hold.stream is not None for hold in list(self._buffer.holds))
        return repr(self) if busy else str(self._apply(str, (self,), {}))

    def __reduce__(self) -> tuple[Any, ...]:
        return _filled, (self.copy(), self.device, self._buffer.timeout)

    # ---- On the device ----

    @contextlib.contextmanager
    def on_device(self, stream: Any = None, *, mode: str = "write") -> Iterator["ManagedArray"]:
        """Within it, libraries that take DLPack or the CUDA array interface use the array in place.

        stream: on which the work will be queued. By default, PyTorch's and CuPy's current ones and
            the default stream.
        mode: "read" keeps the CPU's copy valid; "overwrite" spares moving the old contents.

        Its end waits for the device only if DLPack was used on a stream that is neither of those
        nor current. Do not use the libraries' arrays after the `with`.
        """
        if mode not in _MODES:
            raise ArgumentError(f'mode is "read", "write" or "overwrite", and not {mode!r}')
        has_gaps = self._end - self._first != self.nbytes
        access = WRITE if mode == "overwrite" and has_gaps else _MODES[mode]
        with export.on_device(self._buffer, self._first, self._end, access, stream):
            yield self

    def _exported(self) -> Hold:
        # Not an AttributeError, nor the CPU's side: libraries would copy the array and lose what
        # they write, or give the CPU's pointer to a kernel.
        if not (hold := export.hold_of(self._buffer, self._first, self._end)):
            raise Error(
                "the array is not on the device: use it within `with array.on_device():`, on the "
                "same thread. For the CPU's side, use numpy.asarray(array)."
            )
        if any(stride < 0 for stride in self.strides):  # PyTorch would abort the process
            raise BufferError("a reversed view cannot be exported: flip the other library's array")
        return hold

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._buffer.space.ordinal is None:
            raise AttributeError("__cuda_array_interface__")
        hold = self._exported()
        export.join_current(self._buffer.space, hold)
        data = (self._address if self.size else 0, False)
        return {**self._ghost().__array_interface__, "data": data, "stream": hold.stream}

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._buffer.space.ordinal
        return (export.CPU, 0) if ordinal is None else (export.CUDA, ordinal)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        space, hold, wanted = self._buffer.space, self._exported(), options.get("dl_device")
        if space.ordinal is None:
            return self._ghost(hold.shift).__dlpack__(**options)
        if options.get("copy") or (wanted and tuple(wanted) != self.__dlpack_device__()):
            raise BufferError(
                f"within on_device(), the array is given only as it is, on {space.name}"
            )
        return export.to_dlpack(space, hold, self._ghost(), stream)


def _filled(values: Any, device: str, timeout: float) -> ManagedArray:
    array = managed_array(values.shape, values.dtype, device=device, timeout=timeout)
    array[...] = values
    return array


def managed_array(
    shape: Any, dtype: Any = float, *, device: _pool.Device = None, timeout: float = 60
) -> ManagedArray:
    """Zeros that both NumPy and, within `with array.on_device():`, the GPU can use.

    Only what the other side has changed is moved. It may be larger than the card, if slices of it
    go there in turn. A use that conflicts with another thread's waits for up to `timeout` seconds;
    after that, or if the conflict is with the same thread, it raises `vramp.BusyError`.
    """
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise TypeError(f"shape is a whole number or several, and not {shape!r}") from None
    is_torchs = type(dtype).__module__ == "torch"
    element = np.dtype(str(dtype).removeprefix("torch.") if is_torchs else dtype)
    lengths, element = lengths + element.shape, element.base
    if not _elements.are_plain(element):
        raise TypeError(f"the elements of the dtype {element} are not plain bytes")
    if min(lengths, default=0) < 0:
        raise ArgumentError(f"the shape {lengths} has a negative length")
    if not timeout >= 0:
        raise ArgumentError(f"timeout is {timeout}, and not a number of seconds")
    strides = tuple(element.itemsize * math.prod(lengths[i + 1 :]) for i in range(len(lengths)))
    nbytes = min(math.prod(lengths) * element.itemsize, SIZE_MAX)
    buffer = Buffer(space_of(_pool.of(device)), nbytes, timeout)
    return ManagedArray(buffer, buffer.address, lengths, strides, element)
