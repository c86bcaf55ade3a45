"""What the parent and its workers say to each other. A request names a method of Session."""

from dataclasses import dataclass
from typing import Any, Literal

MODELS = ("gpt2", "llama", "resnet", "bert")

# The sequence that is repeated, as many sizes that are not in it, or the largest input alone.
Sizes = Literal["usual", "unseen", "largest"]
Install = dict[str, Any]


@dataclass(frozen=True)
class Allocator:
    name: str
    conf: str = ""  # PYTORCH_CUDA_ALLOC_CONF
    install: Install | None = None  # the arguments of vramp.torch.install, if it is vramp


DEFAULT = Allocator("default")
EXPANDABLE = Allocator("expandable", "expandable_segments:True")
ASYNC = Allocator("cudaMallocAsync", "backend:cudaMallocAsync")
VRAMP = Allocator("vramp", install={})
PEERS = (DEFAULT, EXPANDABLE, ASYNC)


@dataclass(frozen=True)
class Calls:
    smallest: int
    largest: int
    live: int
    warm_batches: int
    timed_batches: int


@dataclass(frozen=True)
class Pass:
    seconds: float
    steps: int
    counts: dict[str, int]  # what the pass added to vramp's counters; empty for a peer


@dataclass(frozen=True)
class Outcome:
    peak_held: int
    peak_allocated: int
    peak_spilled: int
    digest: str


@dataclass(frozen=True)
class Raised:
    traceback: str
    out_of_memory: bool
