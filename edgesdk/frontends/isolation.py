"""Runs a format's own libraries in a process apart. They trust their input, so a bad model can crash or hang them."""

import atexit
import os
import pickle
import resource
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from edgesdk.base.text import printable
from edgesdk.base.workers import interrupts_held
from edgesdk.frontends.frontend import SourceRuntimeError
from edgesdk.frontends.limits import MAX_TENSOR_BYTES

_SECONDS = 20
_Answer = TypeVar("_Answer")
Errors = type[Exception] | tuple[type[Exception], ...]


def ask(errors: Errors, question: Callable[..., Any], *arguments: Any) -> Any:
    """What `question(*arguments)` returns. Its `errors`, and a crash, become a SourceRuntimeError."""
    from loky import BrokenProcessPool

    try:
        with interrupts_held():
            answer = _worker().submit(_answer, errors, question, arguments)
        return answer.result()
    except BrokenProcessPool:
        _worker.cache_clear()
        raise SourceRuntimeError(f"it crashed, or did not finish in {_SECONDS} s") from None


def answers_of_fork(answers: Iterator[_Answer]) -> list[_Answer]:
    """What a generator yields until it ends, fails or hangs. It runs in a fork, which needs no copy of its inputs."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as received, os.fdopen(writing, "wb") as sent:
        if not (child := os.fork()):
            try:
                received.close()
                _silence()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                _restart_deadline()
                for answer in answers:
                    pickle.dump(answer, sent, pickle.HIGHEST_PROTOCOL)
                    sent.flush()
                    _restart_deadline()
            finally:
                os._exit(0)
        sent.close()
        found = []
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    found.append(pickle.load(received))
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return found


def _restart_deadline() -> None:
    signal.alarm(_SECONDS)


def _answer(errors: Errors, question: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    _restart_deadline()
    try:
        return question(*arguments)
    except errors as error:
        raise SourceRuntimeError(printable(" ".join(str(error).split())) or "it ran out of memory") from None
    finally:
        signal.alarm(0)


@cache
def _worker() -> Any:
    import loky

    pool = loky.ProcessPoolExecutor(1, timeout=30, initializer=_confine, env={"OPENBLAS_NUM_THREADS": "1"})
    atexit.register(pool.shutdown, kill_workers=True)
    return pool


def _silence() -> None:
    """Keeps a process's messages off the terminal, and its crashes off the disk."""
    import faulthandler

    faulthandler.disable()
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _confine() -> None:
    _silence()
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (4 * MAX_TENSOR_BYTES, resource.RLIM_INFINITY))
