"""PyTorch on the shared pool."""

import ctypes
import os

from vramp import _install, _pool
from vramp._errors import Error, InstallError
from vramp._sizes import Size

__all__ = ["install"]

# NCCL would keep registrations of memory that the pool has since given back.
_REGISTER_ALL = "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"


def _check(problem: bytes | None, kind: type[Error]) -> None:
    if problem is not None:
        raise kind(problem.decode(errors="replace"))


def _load() -> ctypes.CDLL:
    from vramp.torch import toolchain

    path = toolchain.build(toolchain.ADAPTER)
    try:
        adapter = ctypes.CDLL(str(path))
    except OSError as error:
        raise InstallError(
            f"cannot load the PyTorch adapter: {error}. Remove that file to have it compiled "
            "again, set CXX to the compiler that suits this PyTorch, or set VRAMP_CACHE to a "
            "folder from which programs may run."
        ) from None
    adapter.vramp_torch_install.restype = adapter.vramp_torch_settle.restype = ctypes.c_char_p
    return adapter


def install(*, limit: Size | None = None, spill: Size | None = None) -> None:
    """Replaces PyTorch's GPU allocator, for the rest of the process. Opens no device.

    Call it before the first GPU tensor. The first call with each PyTorch compiles an adapter, which
    takes a C++ compiler and some seconds. The arguments are those of `vramp.configure`, and are all
    that a second call changes.
    """
    _install.install("torch", _prepare, limit, spill)


def _prepare() -> _install.Switch:
    try:
        import torch
    except ImportError as error:
        raise InstallError(f"PyTorch cannot be imported: {error}") from error
    for name in (f"TORCH_{_REGISTER_ALL}", _REGISTER_ALL):
        if os.environ.get(name, "0").lower() in ("1", "y", "yes", "t", "true"):
            raise InstallError(f"vramp cannot serve {name}: unset it")
    adapter = _load()

    def current_device() -> int | None:
        usable = torch.cuda.is_initialized() or torch.cuda.is_available()
        return int(torch.cuda.current_device()) if usable else None

    def switch() -> _pool.Framework:
        _check(adapter.vramp_torch_install(), InstallError)
        # Older NCCL registers only the first chunk of a buffer that a graph uses.
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
        return _pool.Framework(
            current_device,
            settle=lambda: _check(adapter.vramp_torch_settle(1), Error),
            collect=lambda: _check(adapter.vramp_torch_settle(0), Error),
        )

    return switch
