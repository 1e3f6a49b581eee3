"""The `handfm` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from contextvars import copy_context
from functools import cache, partial
from importlib import import_module
from typing import NoReturn

from handfm import __version__
from handfm.cli import console, flags
from handfm.data.messages import as_flag

COMMANDS = "demo gradcheck train predict recommend evaluate explain convert export course grade"
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED, TERMINATED = 1, 2, 130, 141, 143


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    atexit.register(gc.freeze)  # or Python would spend a tenth of a second on Numba's objects
    warn_once = cache(partial(_report, "warning"))  # a file may be read twice, or in chunks
    with console.guarded(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
        return copy_context().run(_run, argv)


def _run(argv: Sequence[str] | None) -> int:
    as_flag.set(flags.format_flag)  # in the copied context, so only while the command runs
    try:
        args = _parser().parse_args(argv)
        status = args.run(args) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as stop:
        return TERMINATED if isinstance(stop, console.Terminated) else INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has exited early
        return PIPE_CLOSED
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}." if error.filename else error)
    except (ValueError, ImportError) as error:
        _report("error", error)
    except MemoryError:
        _report("error", "Memory ran out. Use --stream, fewer --chunk-rows, or a smaller model.")
    return FAILED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _report("error", f"{message}. See `{self.prog} --help`.")
        self.exit(MISUSED)


def _parser() -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added, so none is accepted.
    parser = _Parser("handfm", description="Factorization machines.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"handfm {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS.split():
        module = import_module(f"handfm.cli.{name}")
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _report(kind: str, message: object) -> None:
    line = " ".join(str(message).splitlines())
    print(f"handfm: {kind}: {console.escaped(line)}", file=sys.stderr)
