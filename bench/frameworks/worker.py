"""A process with one allocator, which serves requests on the descriptor that it is given."""

import contextlib
import ctypes
import faulthandler
import gc
import hashlib
import os
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import models
import torch
import torch.utils.deterministic
from messages import ASYNC, EXPANDABLE, Allocator, Calls, Outcome, Pass, Raised, Sizes
from torch import Tensor

COUNTERS = ("driver_calls", "stream_waits", "host_waits")
TIMING_CORES = 4  # room for the main thread, autograd's and the driver's


def pin_threads(cores: Iterable[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


@contextlib.contextmanager
def steady() -> Iterator[None]:
    """Gives every worker the same cores, and keeps the garbage collector out of the timing."""
    cores = sorted(os.sched_getaffinity(0))
    gc.collect()
    gc.disable()
    pin_threads(cores[-TIMING_CORES:])
    try:
        torch.cuda.synchronize()
        yield
    finally:
        pin_threads(cores)
        gc.enable()


def check_in_use(allocator: Allocator) -> None:
    """A setting that was ignored would have the default allocator compared with itself."""
    probe = torch.ones(1, device=models.DEVICE)
    if allocator.install is not None:
        import vramp

        in_use = vramp.stats().peak_live_bytes >= probe.nbytes
    elif torch.cuda.get_allocator_backend() == "cudaMallocAsync":
        in_use = allocator == ASYNC
    else:
        expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        in_use = allocator != ASYNC and expandable == (allocator == EXPANDABLE)
    if not in_use:
        raise RuntimeError(f"PyTorch is not using the allocator '{allocator.name}'")


class Session:
    workload: models.Workload

    def __init__(self) -> None:
        self.is_vramp = False
        self.digest = hashlib.sha256()

    def ready(self) -> None:
        """Its reply says that the imports are over."""

    def open(self, allocator: Allocator) -> None:
        if allocator.install is not None:
            import vramp.torch

            options: dict[str, Any] = dict(allocator.install)
            vramp.configure(**options)
            vramp.torch.install()
            self.is_vramp = True
        torch.set_num_threads(1)
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined, unused-ignore]
        # It makes a plan for each new shape, which takes longer than the step.
        torch.backends.cuda.enable_cudnn_sdp(False)
        check_in_use(allocator)

    def rehearse(self, model: str) -> None:
        """Loads kernels and cuDNN's plans, whose cost would hide the allocator's in a cold pass."""
        workload = models.build(model)
        workload.run(workload.shapes("usual") + workload.shapes("unseen"))

    def release(self) -> int:
        """Returns the bytes that are still held."""
        vars(self).pop("workload", None)
        gc.collect()
        gc.freeze()  # Or the modules' objects make each collection take longer than a pass.
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return int(torch.cuda.memory_reserved())

    def load(self, model: str) -> None:
        torch.cuda.reset_peak_memory_stats()
        self.digest = hashlib.sha256()
        self.workload = models.build(model)
        torch.cuda.synchronize()

    def run_pass(self, sizes: Sizes) -> Pass:
        shapes = self.workload.shapes(sizes)
        before = self._read(COUNTERS)
        with steady():
            start = time.perf_counter()
            outputs = self.workload.run(shapes)
            torch.cuda.synchronize()
            seconds = time.perf_counter() - start
        counts = {name: count - before[name] for name, count in self._read(COUNTERS).items()}
        for output in outputs:
            # NaNs would agree whatever had gone wrong.
            if not self._hash(output).isfinite().all():
                raise RuntimeError("a result is not finite")
        return Pass(seconds, len(shapes), counts)

    def finish(self) -> Outcome:
        held, allocated = torch.cuda.max_memory_reserved(), torch.cuda.max_memory_allocated()
        spilled = self._read(["peak_spilled_bytes"]).get("peak_spilled_bytes", 0)
        for weights in self.workload.trained():
            self._hash(weights)
        return Outcome(held, allocated, spilled, self.digest.hexdigest())

    def time_calls(self, library: str, calls: Calls) -> float:
        """Returns the median batch's nanoseconds for an allocation and a free."""
        function = ctypes.CDLL(library).time_calls
        function.argtypes = [*[ctypes.c_size_t] * 4, ctypes.POINTER(ctypes.c_double)]
        function.restype = ctypes.c_char_p
        times = (ctypes.c_double * (calls.warm_batches + calls.timed_batches))()
        with steady():
            error = function(calls.smallest, calls.largest, calls.live, len(times), times)
        if error is not None:
            raise RuntimeError(error.decode(errors="replace"))
        return float(statistics.median(times[calls.warm_batches :]))

    def _read(self, names: Iterable[str]) -> dict[str, int]:
        if not self.is_vramp:
            return {}
        import vramp

        stats = vramp.stats()
        return {name: getattr(stats, name) for name in names}

    def _hash(self, tensor: Tensor) -> Tensor:
        """Adds the tensor's bits to the digest, and returns its copy on the host."""
        copy = tensor.cpu()
        self.digest.update(copy.reshape(-1).view(torch.uint8).numpy().data)
        return copy


def serve(descriptor: int) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    os.set_inheritable(descriptor, False)
    session = Session()
    with Connection(descriptor) as parent, contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = parent.recv()
            try:
                reply = getattr(session, method)(*arguments)
            except Exception as error:
                reply = Raised(traceback.format_exc(), isinstance(error, torch.OutOfMemoryError))
            parent.send(reply)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
