"""Running a process, and summarising repeated measurements."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

# xLearn aborts without USER. BLAS gets one thread, as every contender does.
ENVIRONMENT = {"USER": "benchmark", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
ENVIRONMENT |= {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode


class Finished(NamedTuple):
    """A process that has ended."""

    seconds: float  # of CPU time, as are the times of the lines
    megabytes: float  # peak resident memory
    lines: list[tuple[float, str]]  # its output, and when each line came

    def when(self, text: str) -> float:
        """When the last line that holds `text` came."""
        return [moment for moment, line in self.lines if text in line][-1]

    def answer(self) -> Any:
        """What a `call` returned."""
        return json.loads(self.lines[-1][1])


def run(command: Sequence[Any], folder: Path, **environment: str) -> Finished:
    """Run a command. A child starts with its parent's peak memory, so keep this process small."""
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    cpu_clock = ~process.pid << 3 | 2  # what Linux's clock_getcpuclockid returns
    lines = [(time.clock_gettime(cpu_clock), line) for line in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise RuntimeError(f"{command} failed:\n{''.join(line for _, line in lines[-20:])}")
    return Finished(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, lines)


def call(job: str, folder: Path, *args: Any, **environment: str) -> Finished:
    """Run a function of jobs.py in a new process."""
    script = Path(__file__).with_name("jobs.py")
    return run([sys.executable, script, job, json.dumps(args)], folder, **environment)


def timed(function: Callable[..., Any], *args: Any, **keywords: Any) -> float:
    start = time.perf_counter()
    function(*args, **keywords)
    return time.perf_counter() - start


def cpu_timed(function: Callable[..., Any], *args: Any, **keywords: Any) -> float:
    """Unlike `timed`, this leaves out the time that the machine gives to other work."""
    start = time.process_time()
    function(*args, **keywords)
    return time.process_time() - start


def spread(values: Sequence[float], form: str = ".2f", unit: str = "") -> str:
    """The median, then the lowest and the highest."""
    return f"{statistics.median(values):{form}}{unit} ({min(values):{form}}–{max(values):{form}})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, each row as soon as it is ready."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
