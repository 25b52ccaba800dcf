"""Stopping promptly. Python runs a signal's handler between its own steps, never inside egglog or HiGHS."""

from __future__ import annotations

import os
import signal
import socket
import threading
import time
from types import FrameType

GRACE_SECONDS = 1.0  # for the main thread to unwind and remove its scratch files
_SHOW_CURSOR = b"\x1b[?25h\n"  # the progress line hides it


def stop_on_signals() -> None:
    """Makes Ctrl-C and SIGTERM end this process, whatever its main thread is in the middle of."""
    # The interpreter writes each signal's number to this socket at once, from C.
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach(), warn_on_full_buffer=False)
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as a shell asks of a background job
            signal.signal(number, _unwind)
    threading.Thread(target=_watch, args=(receiver,), daemon=True).start()


class Stopped(BaseException):
    """Unlike KeyboardInterrupt, no library on the way up takes this for its own."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def _unwind(number: int, frame: FrameType | None) -> None:
    raise Stopped(number)


def _watch(receiver: socket.socket) -> None:
    while (number := receiver.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(GRACE_SECONDS)
    if os.isatty(2):
        os.write(2, _SHOW_CURSOR)
    os._exit(Stopped(number).status)
