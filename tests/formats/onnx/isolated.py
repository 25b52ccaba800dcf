"""ONNX Runtime in a process of its own, since some of its kernels crash or hang on empty or ill-fitting operands."""

import faulthandler
import multiprocessing
import os
import signal
from functools import cache

from lowering.errors import EqsatError
from lowering.formats.onnx.runtime import Session


def _serve(connection):
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        request = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, 5)  # ends the process, should a kernel never return
        connection.send(_outcomes(*request))


@cache
def _worker():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(
        target=lambda: (ours.close(), _serve(theirs)), daemon=True
    ).start()
    theirs.close()
    return ours


def _outcomes(serialized, feeds):
    try:
        session = Session(serialized, optimized=False, threads=1)
    except EqsatError as error:
        return [str(error)] * len(feeds)
    found = []
    for feed in feeds:
        try:
            found.append(session.run(feed))
        except EqsatError as error:
            found.append(str(error))
    return found


def outcomes(model, feeds):
    """For each feed, the list of results, or a string that says why there is none."""
    try:
        _worker().send((model.SerializeToString(), feeds))
        return _worker().recv()
    except (EOFError, ConnectionError):
        _worker.cache_clear()
        return [outcomes(model, [feed])[0] for feed in feeds] if len(feeds) > 1 else ["ONNX Runtime crashed"]
