"""Numba on the shared pool: numba-cuda, or Numba's built-in CUDA target."""

from vramp import _install, _pool
from vramp._errors import InstallError
from vramp._sizes import Size

__all__ = ["install"]

_TOO_LATE = (
    "vramp.numba.install() was called too late: Numba has a CUDA context already, with its own "
    "memory manager. Call it at the top of the program, before the first device array or kernel. "
    "In a notebook, restart the kernel first."
)


def install(*, limit: Size | None = None, spill: Size | None = None) -> None:
    """Replaces Numba's GPU memory manager, for the rest of the process. Opens no device.

    Call it before Numba first uses a GPU. From then on `cuda.close()` trims the pool, and leaves
    the CUDA context alive. The arguments are those of `vramp.configure`, and are all that a second
    call changes.
    """
    _install.install("numba", _prepare, limit, spill)


def _prepare() -> _install.Switch:
    try:
        from numba import config, cuda
    except ImportError as error:
        raise InstallError(f"Numba's CUDA target cannot be imported: {error}") from error
    if config.ENABLE_CUDASIM:
        raise InstallError("Numba's simulator has no GPU memory: unset NUMBA_ENABLE_CUDASIM")
    from vramp import _numba_manager as manager

    if manager.has_context():
        raise InstallError(_TOO_LATE)

    def switch() -> _pool.Framework:
        cuda.set_memory_manager(manager.Manager)
        manager.protect_contexts()
        return _pool.Framework(manager.current_device)

    return switch
