"""Ending in good order when asked to."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[Callable[[], None]]:
    """Turns Ctrl-C, SIGTERM and a closed terminal into `SystemExit`, so that clean-up code runs.

    Python drops an exception that is raised in a destructor, so loops also call the function that this gives.
    """
    received: list[int] = []

    def check() -> None:
        if received:
            raise SystemExit(128 + received[0])

    def handle(number: int, _: object) -> None:
        received.append(number)
        check()

    with contextlib.ExitStack() as stack:
        for name in (
            ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
        ):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield check
