"""Show what each score is made of, and what each column does."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from handfm import plots
from handfm.cli import flags, inputs, outputs, pictures
from handfm.encoding.values import printable
from handfm.estimators.columns import Table
from handfm.estimators.explaining import Explanation, largest_terms
from handfm.estimators.tasks import Classification
from handfm.io.data_file import DataFile

ROWS_TO_SHOW, ROWS_TO_AVERAGE = 5, 10_000
TERMS, VALUES = 10, 30  # how many are listed
CELLS = 2**22  # of the table of totals, in memory at a time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_model(parser)
    inputs.add_data(parser)
    outputs.add_output(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--by-column", action="store_true", help="Give each row's total for each column.")
    add("--importance", action="store_true", help="Rank the columns, over the rows.")
    add("--effect", nargs="+", metavar="COLUMN", help="Give one column's effect, or a pair's.")
    add("--by-field", action="store_true", help="Rank pairs of fields, over the rows.")
    add = parser.add_argument
    add(
        "--rows",
        type=flags.positive,
        metavar="N",
        help=f"Use the first N. Default: {ROWS_TO_SHOW} to list, {ROWS_TO_AVERAGE} to average "
        "over, and all with --by-column --csv.",
    )
    add(
        "--top",
        type=flags.positive,
        metavar="N",
        help=f"Lines to list or draw. Default: {TERMS}, or {VALUES} for --effect.",
    )
    add("--csv", action="store_true", help="Write the whole table of one of those four, as CSV.")
    add(
        "--plot",
        type=outputs.file_name,
        metavar="FILE",
        help="Draw it too, as .png, .svg or .pdf. Of single rows, the first is drawn.",
    )


def run(args: argparse.Namespace) -> None:
    is_summary = args.importance or args.effect or args.by_field
    if len(args.effect or ()) > 2:
        raise ValueError(f"--effect takes one column or two, and got {len(args.effect)}.")
    if args.csv and not (is_summary or args.by_column):
        raise ValueError("--csv needs a table: --by-column, --importance, --effect or --by-field.")
    args.top = args.top or (VALUES if args.effect else TERMS)
    outputs.check_outputs([args.output, args.plot], [args.model, args.data])
    if args.plot is not None:
        pictures.check(args.plot, "--plot")
    model, file = inputs.model_and_data(args)
    model.set_params(backend="numpy")  # a few probabilities are not worth compiling for

    X = next(file.chunks((args.rows or ROWS_TO_AVERAGE) if is_summary else 1)).X
    with file.naming_errors():
        why = model.explain(X)
    if is_summary:
        lines = _summary(why, args)
    elif args.csv:
        lines = _totals(model, file, args, list(why.column_totals()))
    else:
        lines = _rows(model, file, args)
    outputs.write_lines(args.output, lines)
    if args.plot is not None:
        pictures.write(args.plot, lambda: _draw(why, args))


def _draw(why: Explanation, args: argparse.Namespace) -> Any:
    if args.importance:
        return plots.column_importance(why, args.top)
    if args.effect:
        return plots.column_effect(why, *args.effect, n=args.top)
    if args.by_field:
        return plots.field_pairs(why, args.top)
    return plots.row_contributions(why, 0, args.top, by_column=args.by_column)


def _chunks(file: DataFile, n_rows: float, chunk_rows: int) -> Iterator[tuple[Any, int, int]]:
    """The chunks that hold the first rows, where each starts, and how many more are wanted."""
    step = int(min(n_rows, chunk_rows))
    for X, _, _, first_row in file.chunks(step):
        yield X, first_row, int(min(n_rows - first_row, step))
        if first_row + step >= n_rows:
            return


def _rows(model: Any, file: DataFile, args: argparse.Namespace) -> Iterator[str]:
    for X, first_row, wanted in _chunks(file, args.rows or ROWS_TO_SHOW, args.chunk_rows):
        with file.naming_errors(first_row):
            why = model.explain(X)
            chances = model.predict_proba(X)[:, 1] if isinstance(model, Classification) else None
            for row in range(min(len(why), wanted)):
                terms = largest_terms(why, row, args.top, args.by_column)
                heading = f"row {first_row + row + 1}: score {sum(t.value for t in terms):.6g}"
                if chances is not None:
                    heading += f", P({model.classes_.tolist()[1]!r}) = {chances[row]:.4g}"
                yield from [""] * (first_row + row > 0) + [heading]
                for ends, value, attention in terms:
                    share = "" if attention is None else f"  (attention {attention:.0%})"
                    yield _line(f"{value:+.5g}", " × ".join(ends) + share)


def _totals(
    model: Any, file: DataFile, args: argparse.Namespace, names: list[str]
) -> Iterator[str]:
    yield outputs.csv_line(names)
    chunk_rows = min(args.chunk_rows, math.ceil(CELLS / len(names)))
    for X, first_row, wanted in _chunks(file, args.rows or math.inf, chunk_rows):
        with file.naming_errors(first_row):
            table = model.explain(X).column_totals()
            if list(table) != names:
                raise ValueError("A field here is not among the model's. Leave its entries out.")
        for row in np.column_stack(list(table.values()))[:wanted]:
            yield ",".join(map(repr, row.tolist()))


def _summary(why: Explanation, args: argparse.Namespace) -> Iterator[str]:
    if args.importance:
        table, heading = why.column_importance(), "Standard deviation of each column's totals"
    elif args.effect:
        table = why.column_effect(*args.effect)
        heading = f"Effect of {printable(' × '.join(args.effect))} on the score"
    else:
        table, heading = _field_pairs(why), "Mean absolute contribution of each pair of fields"
    lines = list(zip(*(column.tolist() for column in table.values()), strict=True))
    if args.csv:
        yield from map(outputs.csv_line, [list(table), *lines])
        return
    yield f"{heading}, over {len(why):,} rows"
    if args.effect:
        for line in np.sort(np.argsort(-table["rows"], kind="stable")[: args.top]):
            *values, count, effect, std = lines[line]
            name = " × ".join(map(str, values))
            yield _line(f"{effect:+.5g}", f"{name}  (rows {count:,}, std {std:.3g})")
    else:
        yield from (_line(f"{size:.5g}", " × ".join(ends)) for *ends, size in lines[: args.top])
    if len(lines) > args.top and not args.by_field:
        yield _line("", f"{len(lines) - args.top:,} more: see --top, or --csv")


def _field_pairs(why: Explanation) -> Table:
    strength, names = why.field_strength(), np.array(why.field_names, object)
    pairs = np.argwhere(np.triu(strength))
    f, g = pairs[np.argsort(-strength[tuple(pairs.T)], kind="stable")].T
    return {"first": names[f], "second": names[g], "strength": strength[f, g]}


def _line(number: str, name: str) -> str:
    return f"{number:>12}  {printable(name)}"
