"""CUDA streams, as each framework hands them out."""

import operator
import sys
from typing import Any


def handle_of(stream: Any) -> int:
    """Of PyTorch's, CuPy's, Numba's, PyCUDA's or cuda.core's stream, or of a number."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0)
    if isinstance(stream, bool) or not hasattr(stream, "__index__"):
        raise TypeError(f"stream is a framework's stream or a handle, and not {stream!r}")
    return operator.index(stream)


def current(ordinal: int) -> list[Any]:
    """Of the frameworks that are in use, and have such a thing."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    streams = [torch.cuda.current_stream(ordinal)] if torch and torch.cuda.is_initialized() else []
    return streams + ([cupy.cuda.get_current_stream(ordinal)] if cupy else [])
