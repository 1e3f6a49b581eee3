"""Setting up stdout, stderr and signals, so that none of them can corrupt a result."""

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
    """Treat lost output as an error, ignore lost progress, and let SIGTERM run the cleanup."""
    with ExitStack() as stack:
        out: Any = sys.stdout or stack.enter_context(open(os.devnull, "w"))  # None if closed
        if isinstance(getattr(out, "buffer", None), io.FileIO):
            # Without a buffer, as with `python -u`, Python ignores a partial write to a full disk.
            out = open(out.fileno(), "w", 1, out.encoding, closefd=False)  # noqa: SIM115
        if isinstance(out, io.TextIOWrapper):  # a console may have no λ or ×
            out.reconfigure(errors="backslashreplace")
        stack.callback(_flush_or_discard, out)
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


def escaped(message: object) -> str:
    """Escape the control characters in each line, so that a terminal does not act on them."""
    return "\n".join(map(printable, str(message).split("\n")))


class _Progress(io.TextIOBase):
    """A wrapper of stderr that ignores failures, such as a closed stream or a full disk."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is not None:
            with suppress(OSError, ValueError):
                self._stream.write(text)
            _flush_or_discard(self._stream)
        return len(text)

    def isatty(self) -> bool:
        return self._stream is not None and not self._stream.closed and self._stream.isatty()


def _flush_or_discard(stream: TextIO) -> None:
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
