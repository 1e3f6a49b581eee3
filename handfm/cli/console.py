"""stdout, stderr and signals, set up so that none of them can spoil a result."""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from handfm.encoding.values import printable


class Terminated(KeyboardInterrupt):
    """SIGTERM, with which a scheduler or `docker stop` ends a job. It is handled as Ctrl-C is."""


@contextmanager
def guarded() -> Iterator[None]:
    """Losing output is an error, losing progress is not, and SIGTERM lets a command tidy up."""
    with ExitStack() as stack:
        out: Any = sys.stdout or stack.enter_context(open(os.devnull, "w"))  # None if closed
        if isinstance(getattr(out, "buffer", None), io.FileIO):
            # Unbuffered, as with `python -u`, Python drops what a full disk did not take.
            out = open(out.fileno(), "w", 1, out.encoding, closefd=False)  # noqa: SIM115
        if isinstance(out, io.TextIOWrapper):  # a console may have no λ or ×
            out.reconfigure(errors="backslashreplace")
        stack.callback(_flush_or_abandon, out)
        stack.enter_context(redirect_stdout(out))
        stack.enter_context(redirect_stderr(_Progress(sys.stderr)))  # type: ignore[type-var]
        stack.enter_context(_handling(_terminate, signal.SIGTERM))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Make Ctrl-C and SIGTERM wait until the block is done."""
    caught: list[int] = []
    with _handling(lambda number, _: caught.append(number), signal.SIGINT, signal.SIGTERM):
        yield
    if caught:
        signal.raise_signal(caught[0])


def as_text(message: object) -> str:
    """Lines in which nothing is left that a terminal would obey."""
    return "\n".join(map(printable, str(message).split("\n")))


class _Progress(io.TextIOBase):
    """stderr, which may be closed, or on a full disk."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is not None:
            with suppress(OSError, ValueError):
                self._stream.write(text)
            _flush_or_abandon(self._stream)
        return len(text)

    def isatty(self) -> bool:
        return self._stream is not None and not self._stream.closed and self._stream.isatty()


def _flush_or_abandon(stream: TextIO) -> None:
    try:
        stream.flush()
    except (OSError, ValueError):
        # Python would try again as it exits, and then change the exit status to 120.
        with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def _handling(handler: Callable[[int, Any], None], *numbers: int) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
