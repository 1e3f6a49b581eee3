"""Progress on stderr: a line for each epoch, and a live line while a long epoch runs."""

import sys
import time
from contextlib import suppress


class Progress:
    """Counts rows, and reports their rate and the time left. It is silent unless `verbose`."""

    def __init__(self, verbose: object, rows_per_epoch: int, epochs: int, may_stop: bool) -> None:
        self.label = ""  # names the running epoch
        self._verbose, self._per_epoch, self._may_stop = verbose, rows_per_epoch, may_stop
        self._total, self._done = rows_per_epoch * epochs, 0
        self._is_live = False
        with suppress(AttributeError, ValueError):  # stderr may be None, or closed
            self._is_live = bool(verbose) and sys.stderr.isatty()
        self._started = self._shown = time.perf_counter()
        self._timed_from = 0

    def advance(self, rows: int) -> None:
        now = time.perf_counter()
        if self._done == 0 and rows < self._per_epoch:  # the first rows may include compiling
            self._started, self._shown, self._timed_from = now, now, rows
        self._done += rows
        if self._verbose and now - self._shown > (0.5 if self._is_live else 30):
            share = (self._done - 1) % self._per_epoch / self._per_epoch
            self._show(f"{share:.0%}", stays=not self._is_live)

    def end_epoch(self, figures: dict[str, float]) -> None:
        self._show("  ".join(f"{name} {value:.5g}" for name, value in figures.items()), stays=True)
        if self._timed_from == 0 and self._done < self._total:  # that epoch may have compiled
            self._started, self._timed_from = time.perf_counter(), self._done

    def _show(self, text: str, stays: bool) -> None:
        if not self._verbose:
            return
        self._shown = time.perf_counter()
        rate = max(self._done - self._timed_from, 1) / max(self._shown - self._started, 1e-9)
        minutes, seconds = divmod(round((self._total - self._done) / rate), 60)
        left = f"{'at most ' if self._may_stop else ''}{minutes}:{seconds:02} left"
        line = f"{self.label}  {text}  {rate:,.0f} rows/s  {left}"
        report(True, f"\r{line}\x1b[K" if self._is_live else line, end="\n" * stays)


def report(verbose: object, message: str, end: str = "\n") -> None:
    """Write to stderr if `verbose`. A failure to write must not end the training."""
    if verbose:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(message + end)
            sys.stderr.flush()
