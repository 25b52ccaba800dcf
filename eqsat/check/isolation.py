"""Running a model in a child process.

ONNX Runtime aborts on some of the inputs that a check tries, such as an empty batch in an LSTM, and a Loop
may never end. Neither must take the check with it.
"""

from __future__ import annotations

import faulthandler
import gc
import math
import os
import signal
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from eqsat.check.inputs import Feed
from eqsat.check.runners import OutOfTime
from eqsat.check.tolerance import Results
from lowering.errors import EqsatError

_LONGEST_RUN = 10**6  # seconds; the system's timers take no infinity


class Isolated:
    """A runner whose runs happen in a fork of this process, so `run` cannot rely on threads that it has started.

    With `replays`, each run gets a new fork, and so finds `run` in the same state.
    """

    def __init__(self, run: Callable[[Feed], Results], *, replays: bool = False) -> None:
        self._run, self._replays = run, replays
        self._child: tuple[Connection, Callable[[], int | None]] | None = None

    def __call__(self, feed: Feed, seconds: float) -> Results:
        seconds = min(seconds, _LONGEST_RUN)
        connection, _ = self._child = self._child or self._forked()
        try:
            connection.send((feed, seconds))
            if not connection.poll(seconds):
                self._stop()
                raise OutOfTime
            answer: Results | EqsatError = connection.recv()
        except (EOFError, ConnectionError):
            number = -(self._stop() or 0)
            cause = signal.strsignal(number) if number > 0 else "an internal error"
            raise EqsatError(f"the runtime crashed: {cause}") from None
        if self._replays:
            self._stop()
        if isinstance(answer, EqsatError):
            raise answer
        return answer

    def _forked(self) -> tuple[Connection, Callable[[], int | None]]:
        ours, theirs = Pipe()
        if not (pid := os.fork()):
            ours.close()
            _serve(self._run, theirs)
        theirs.close()
        return ours, weakref.finalize(self, _ended, pid)

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        return child[1]() if child else None


def _ended(pid: int) -> int | None:
    with suppress(ChildProcessError, ProcessLookupError):  # where children are reaped by themselves
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None


def _serve(run: Callable[[Feed], Results], connection: Connection) -> NoReturn:
    try:
        import resource  # only Unix has it, and eqsat must load elsewhere too

        gc.disable()  # the parent's garbage is the parent's to finalize
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        while True:
            feed, seconds = connection.recv()
            signal.alarm(math.ceil(seconds) + 1)  # in case the parent is no longer there to end the run
            try:
                answer: Results | EqsatError = run(feed)
            except EqsatError as error:
                answer = error
            signal.alarm(0)
            connection.send(answer)
    finally:
        os._exit(1)
