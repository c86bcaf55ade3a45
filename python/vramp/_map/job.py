"""A C job whose callbacks run on the caller's thread, while the job itself runs on another.

An exception cannot pass through C, and Ctrl-C can raise one anywhere in the main thread, even
before a callback's first line; ctypes would print it and go on. So C calls back on a thread that
gets no signals, which hands each call over. The caller's thread stays in plain Python, with its own
streams and modes, and whatever is raised there stops the job on its way out.
"""

import functools
import threading
from collections.abc import Callable
from ctypes import c_char_p, c_void_p
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from vramp import _pool
from vramp._library import lib
from vramp._map import structs

_DEVICE_MEMORY, _CANCELLED = 3, 13
_ABANDONED = object()


@dataclass(frozen=True)
class Callbacks:
    segment: Callable[[structs.Segment], str | None]  # gives the reason if memory ran out
    release_cache: Callable[[], None]
    progress: Callable[[int, int], None] | None  # items done, and in all
    enough: Callable[[], bool] | None  # after each round
    settle: Callable[[], None]  # waits for what an interrupted call has queued


class _Line:
    """Between the two threads. It does not know the job, so that no cycle keeps the arrays."""

    def __init__(self, callbacks: Callbacks) -> None:
        self._callbacks = callbacks
        self._calls: SimpleQueue[tuple[Callable[[], object], bool] | None] = SimpleQueue()
        self._replies: SimpleQueue[object] = SimpleQueue()

    def serve(self) -> None:
        while (call := self._calls.get()) is not None:
            function, awaited = call
            reply = function()
            if awaited:
                self._replies.put(reply)

    def end(self) -> None:
        self._calls.put(None)

    def abandon(self) -> None:
        self._replies.put(_ABANDONED)

    def _ask(self, function: Any, *arguments: object) -> object:
        self._calls.put((functools.partial(function, *arguments), True))
        if (reply := self._replies.get()) is _ABANDONED:
            self.abandon()  # for the next to ask
        return reply

    def segment(self, _: object, segment: Any) -> int:
        reply = self._ask(self._callbacks.segment, segment.contents)
        if isinstance(reply, str):
            return int(lib.vramp_error_set(_DEVICE_MEMORY, reply.encode(errors="replace")))
        return 0 if reply is None else _CANCELLED

    def release_cache(self, *_: object) -> None:
        self._ask(self._callbacks.release_cache)

    def after_round(self, *_: object) -> bool:
        return self._ask(self._callbacks.enough) is True  # being abandoned is no success

    def progress(self, _: object, pointer: Any) -> int:
        now, tell = pointer.contents, self._callbacks.progress
        done, total = now.round * now.job_items + now.done_items, now.rounds * now.job_items
        if tell:
            self._calls.put((functools.partial(tell, done, total), False))
        return 0


class Job:
    _handle: c_void_p | None = None

    def __init__(
        self, pool: _pool.Pool, options: structs.Options, callbacks: Callbacks, arrays: object
    ) -> None:
        """`arrays` is kept as long as C may use it."""
        self._line = line = _Line(callbacks)
        self._settle = callbacks.settle
        self._kept = options, arrays
        self._busy = threading.Lock()
        options.function = structs.SegmentFunction(line.segment)
        options.release_cache = structs.ReleaseFunction(line.release_cache)
        if callbacks.progress:
            options.progress = structs.ProgressFunction(line.progress)
        if callbacks.enough:
            options.after_round = structs.RoundFunction(line.after_round)
        self._handle = c_void_p()
        lib.vramp_job_create(pool.handle, options, self._handle)

    def _call(self, function: Callable[[object], object], failures: list[Exception]) -> None:
        try:
            with self._busy:
                function(self._handle)
        except Exception as error:
            failures.append(error.with_traceback(None))
        finally:
            self._line.end()

    def _perform(self, function: Callable[[object], object]) -> None:
        failures: list[Exception] = []
        thread = threading.Thread(target=self._call, args=(function, failures), name="vramp job")
        thread.daemon = True
        try:
            thread.start()
            self._line.serve()
        except BaseException:
            try:
                lib.vramp_job_cancel(self._handle)
                self._settle()
            finally:
                self._line.abandon()
            raise
        if failures:
            raise failures.pop()

    def plan(self) -> None:
        self._perform(lib.vramp_job_plan)

    def run(self) -> None:
        self._perform(lib.vramp_job_run)

    def report(self, form: int) -> str:
        text = c_char_p()
        lib.vramp_job_format(self._handle, form, text)
        return (text.value or b"").decode(errors="replace")

    def close(self) -> None:
        """Waits for a job that has been abandoned, so that nothing is written afterwards."""
        self._line.abandon()
        with self._busy:
            handle, self._handle = self._handle, None
            lib.vramp_job_destroy(handle)

    # If a second Ctrl-C has cut `close` short. The default, since globals go when Python exits.
    def __del__(self, destroy: Callable[[object], object] = lib.vramp_job_destroy) -> None:
        if self._handle:
            destroy(self._handle)
