"""The `handfm` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import NoReturn

from handfm import __version__
from handfm.cli import convert, demo, evaluate, explain, export, gradcheck, predict, train
from handfm.cli.flags import in_flags

COMMANDS = (demo, gradcheck, train, predict, evaluate, explain, convert, export)
FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if sys.stdout is None:  # the caller has closed it
        sys.stdout = io.TextIOWrapper(io.FileIO(os.devnull, "w"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may have no λ or ×
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser().parse_args(argv)
        with warnings.catch_warnings(), ExitStack() as args.cleanup:
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            status = args.run(args) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        with suppress(OSError):  # or Python would complain when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
        self.exit(MISUSED, f"handfm: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added, so none is taken.
    parser = _Parser("handfm", description="Factorization machines.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"handfm {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _report(kind: str, message: object) -> None:
    print(f"handfm: {kind}: {in_flags(' '.join(str(message).splitlines()))}", file=sys.stderr)
