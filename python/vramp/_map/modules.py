"""What is done for PyTorch alone: its modules, and the modes that belong to a thread."""

import contextlib
import copy
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vramp._errors import warn
from vramp._map.arrays import is_tensor


def is_module(fn: object) -> bool:
    return isinstance(fn, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _vice(layer: Any) -> str | None:
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    cure = ". Call .eval() on the model" if layer.training and "GroupNorm" not in kinds else ""
    if "_DropoutNd" in kinds and layer.training and layer.p > 0:
        return f"draws random numbers{cure}"
    if kinds & {"_NormBase", "GroupNorm"}:
        remembers = getattr(layer, "running_mean", None) is not None and not layer.training
        return None if remembers else f"takes statistics over each segment{cure}"
    wraps = getattr(layer, "padding_mode", "") == "circular" or "_CircularPadNd" in kinds
    return "wraps round at the edges of each segment" if wraps else None


def warn_of_layers(fn: Any) -> None:
    for name, layer in fn.named_modules() if is_module(fn) else ():
        if vice := _vice(layer):
            kind = type(layer).__name__
            warn(f"results may depend on the split: the layer {name!r}, a {kind}, {vice}")
            return


def copied(module: Any) -> Any:
    """deepcopy alone refuses tensors that have a history, such as those of weight_norm."""
    held = (value for layer in module.modules() for value in vars(layer).values())
    derived = (value for value in held if is_tensor(value) and not value.is_leaf)
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in derived})


def on_gpu(fn: Any, ordinal: int | None) -> Any:
    """A module that is wholly on the CPU is copied there."""
    if ordinal is None or not is_module(fn):
        return fn
    tensors = list(itertools.chain(fn.parameters(), fn.buffers()))
    return copied(fn).cuda(ordinal) if tensors and all(t.is_cpu for t in tensors) else fn


@dataclass(frozen=True)
class Modes:
    """A thread's, to be taken to another."""

    gradients: bool
    casts: dict[str, Any]  # autocast's dtype, by kind of device

    @staticmethod
    def now() -> "Modes | None":
        if not (torch := sys.modules.get("torch")):
            return None
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        casts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}
        return (
            None if torch.is_grad_enabled() and not casts else Modes(torch.is_grad_enabled(), casts)
        )

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        import torch

        with torch.set_grad_enabled(self.gradients), contextlib.ExitStack() as stack:
            for kind, dtype in self.casts.items():
                stack.enter_context(torch.autocast(kind, dtype))
            yield
