"""The parent's side of the workers. One that fails is noted and dropped, and the rest go on."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from messages import Allocator, Raised

WORKER = Path(__file__).with_name("worker.py")
START_SECONDS = 240.0  # imports from a cold disk, and vramp's one compilation
EXIT_SECONDS = 20.0
STACK_DUMP_SECONDS = 0.5
LOG_TAIL_BYTES = 6000
OTHER_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING")


@dataclass(frozen=True)
class Failure:
    task: str
    allocator: str
    detail: str


class WorkerError(Exception):
    def __init__(self, detail: str, out_of_memory: bool = False) -> None:
        super().__init__(detail)
        self.out_of_memory = out_of_memory


class Worker:
    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self.is_open = False
        environment = {key: text for key, text in os.environ.items() if key not in OTHER_SETTINGS}
        environment |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "PYTHONHASHSEED": "0"}
        if allocator.conf:
            environment["PYTORCH_CUDA_ALLOC_CONF"] = allocator.conf
        self.log = tempfile.TemporaryFile()
        self.pipe, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, WORKER, str(far_end.fileno())],
                env=environment,
                pass_fds=[far_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
            )

    @property
    def name(self) -> str:
        return self.allocator.name

    @property
    def alive(self) -> bool:
        return not self.pipe.closed

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(ConnectionError):  # receive() says how it died
            self.pipe.send((method, arguments))

    def receive(self, deadline: float) -> Any:
        try:
            if not self.pipe.poll(max(0, deadline - time.monotonic())):
                self.process.send_signal(signal.SIGUSR1)
                time.sleep(STACK_DUMP_SECONDS)
                raise WorkerError(f"no reply in time\n{self.output()}")
            reply = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise WorkerError(f"ended with status {self.wait()}\n{self.output()}") from None
        if isinstance(reply, Raised):
            raise WorkerError(reply.traceback + self.output(), reply.out_of_memory)
        return reply

    def output(self) -> str:
        start = max(0, os.fstat(self.log.fileno()).st_size - LOG_TAIL_BYTES)
        return os.pread(self.log.fileno(), LOG_TAIL_BYTES, start).decode(errors="replace")

    def wait(self) -> int:
        try:
            return self.process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def kill(self) -> None:
        self.pipe.close()
        self.process.kill()
        self.process.wait()


class Crew:
    def __init__(self, timeout: float, failures: list[Failure]) -> None:
        self.timeout = timeout
        self.failures = failures
        self.task = "start"
        self.workers: dict[str, Worker] = {}

    def spawn(self, allocators: Iterable[Allocator]) -> None:
        """Starts the imports of those that are not running, without waiting."""
        for allocator in allocators:
            old = self.workers.get(allocator.name)
            # One that could not even open would only fail again.
            if old is None or (old.is_open and not old.alive):
                self.workers[allocator.name] = Worker(allocator)

    def muster(self, allocators: Sequence[Allocator]) -> list[Worker]:
        """Returns an open worker for each allocator that can have one."""
        self.spawn(allocators)
        # Every one, since another's imports would disturb the timing.
        self.together(self.workers.values(), "ready", timeout=START_SECONDS)
        workers = [self.workers[allocator.name] for allocator in allocators]
        new = [worker for worker in workers if worker.alive and not worker.is_open]
        for worker in new:
            worker.send("open", next(each for each in allocators if each.name == worker.name))
        opened = self._gather(new, START_SECONDS)
        for worker in new:
            worker.is_open = worker.name in opened
        return [worker for worker in workers if worker.alive]

    def together(
        self, workers: Iterable[Worker], method: str, *arguments: object, timeout: float = 0
    ) -> dict[str, Any]:
        """Has the workers do something at once. Returns the replies of those that did, by name."""
        alive = [worker for worker in workers if worker.alive]
        for worker in alive:
            worker.send(method, *arguments)
        return self._gather(alive, timeout or self.timeout)

    def in_turn(
        self, workers: Sequence[Worker], rounds: int, method: str, *arguments: object
    ) -> Iterator[tuple[str, Any]]:
        """Yields names and replies. One works at a time, and each round starts with the next."""
        for first in range(rounds):
            for place in range(len(workers)):
                worker = workers[(first + place) % len(workers)]
                yield from self.together([worker], method, *arguments).items()

    def drop(self, worker: Worker, error: WorkerError) -> None:
        self.failures.append(Failure(self.task, worker.name, str(error).rstrip()))
        print(f"{self.task}: {worker.name} failed", file=sys.stderr, flush=True)
        worker.kill()

    def dismiss(self) -> None:
        self.task = "exit"
        alive = [worker for worker in self.workers.values() if worker.alive]
        for worker in alive:
            worker.pipe.close()
        for worker in alive:
            if status := worker.wait():
                self.drop(worker, WorkerError(f"ended with status {status}\n{worker.output()}"))

    def kill(self) -> None:
        for worker in self.workers.values():
            worker.kill()

    def _gather(self, workers: Iterable[Worker], timeout: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout
        replies = {}
        for worker in workers:
            try:
                replies[worker.name] = worker.receive(deadline)
            except WorkerError as error:
                self.drop(worker, error)
        return replies
