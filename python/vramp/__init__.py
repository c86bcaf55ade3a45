"""vramp: one GPU memory pool for PyTorch, CuPy and Numba.

    import vramp
    vramp.torch.install()

Importing it needs no GPU, and imports no framework.
"""

from vramp import cupy as cupy
from vramp import numba as numba
from vramp import torch as torch
from vramp._block import Block, alloc
from vramp._errors import (
    ArgumentError,
    CaptureError,
    Error,
    FileError,
    InstallError,
    OutOfMemoryError,
)
from vramp._library import lib as _lib
from vramp._pool import configure, synchronize, trim
from vramp._stats import Peak, Stats, peak, stats
from vramp._tracing import Trace, stop_trace, tag, trace

__version__: str = _lib.vramp_version().decode()

# Without the three submodules, which would hide the frameworks from `from vramp import *`.
__all__ = [
    "ArgumentError",
    "Block",
    "CaptureError",
    "Error",
    "FileError",
    "InstallError",
    "OutOfMemoryError",
    "Peak",
    "Stats",
    "Trace",
    "alloc",
    "configure",
    "peak",
    "stats",
    "stop_trace",
    "synchronize",
    "tag",
    "trace",
    "trim",
]
