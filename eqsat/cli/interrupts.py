"""Stopping promptly. Python runs a signal's handler between its own steps, never inside egglog or HiGHS."""

from __future__ import annotations

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from types import FrameType

from lowering.scratch import clean_up_now

GRACE_SECONDS = 1.0  # for the main thread to unwind
_SHOW_CURSOR = b"\x1b[?25h\n"  # the progress line hides it
# What a terminal, a job scheduler or a resource limit sends to end a process. Windows has only the first two.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_SIGNALS = [number for number in signal.Signals if number.name in _NAMES]
_received: list[int] = []


def stop_on_signals() -> None:
    """Makes each of those end this process, whatever its main thread is in the middle of."""
    # One that is ignored, as under nohup or in a background job, stays so.
    caught = [n for n in _SIGNALS if signal.getsignal(n) in (signal.SIG_DFL, signal.default_int_handler)]

    def unwind(number: int, frame: FrameType | None) -> None:
        for each in caught:  # a closing terminal sends two, and the second must not cut the cleaning short
            signal.signal(each, lambda number, frame: None)
        _received.append(number)
        raise Stopped

    # The interpreter writes each signal's number to this socket at once, from C.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    for number in caught:
        signal.signal(number, unwind)
    threading.Thread(target=_watch, args=(receiver, caught), daemon=True).start()


class Stopped(BaseException):
    """Unlike KeyboardInterrupt, no library on the way up takes this for its own."""


def exit_if_stopped() -> None:
    """Whatever became of the exception: unwinding fails in turn if it writes to a terminal that has closed."""
    if _received:
        _exit(_received[0])


def _exit(number: int) -> None:
    """At once, since freeing a large e-graph takes seconds."""
    clean_up_now()
    os._exit(128 + number)


def _watch(receiver: socket.socket, caught: list[signal.Signals]) -> None:
    while (number := receiver.recv(1)[0]) not in caught:
        pass
    time.sleep(GRACE_SECONDS)
    if os.isatty(2):
        with suppress(OSError):  # the terminal may be going
            os.write(2, _SHOW_CURSOR)
    _exit(number)
