"""Make samplers that expect to run once, by hand, behave inside a loop of hundreds of fits."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_ONE_THREAD = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    """Run PyMC, Bambi or ArviZ without their messages, and in one thread at a time.

    The messages would bury the progress bar, and the diagnostics are in our results. The log
    levels, the warning filters and PyTensor's flags belong to the whole process, so threads that
    overlapped would restore each other's settings. Never wait for a worker inside this guard.
    """
    loggers = [logging.getLogger(name) for name in ("pymc", "bambi")]
    with _ONE_THREAD, warnings.catch_warnings(action="ignore"):
        levels = [logger.level for logger in loggers]
        try:
            for logger in loggers:
                logger.setLevel(logging.CRITICAL)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def interruptible() -> Iterator[None]:
    """PyMC and nutpie swallow Ctrl-C and return the draws so far, which must not be scored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    presses = []

    def note(*_: object) -> None:
        presses.append(True)
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if presses:
            raise KeyboardInterrupt
