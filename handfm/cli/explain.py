"""Split each score into its terms, and show each column's importance and effect."""

import argparse
import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from handfm import plots
from handfm.cli import flags, inputs, outputs
from handfm.encoding.targets import class_number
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
    add("--importance", action="store_true", help="Rank the columns by importance.")
    add("--effect", nargs="+", metavar="COLUMN", help="Give the effect of one or two columns.")
    add("--by-field", action="store_true", help="Rank the interactions between fields.")
    add = parser.add_argument
    rows = f"{ROWS_TO_SHOW} to list, {ROWS_TO_AVERAGE} to average, and all with --by-column --csv"
    add("--rows", **flags.COUNT, help=f"Use the first N rows. Default: {rows}.")
    add("--label", help="The class to explain, of three or more. Default: the predicted one.")
    add("--top", **flags.COUNT, help=f"Lines to show. Default: {TERMS}, or {VALUES} for --effect.")
    add("--csv", action="store_true", help="Write the whole table, for those four flags, as CSV.")
    add("--plot", **outputs.FILE, help="Plot the summary or the first row: .png, .svg or .pdf.")


def run(args: argparse.Namespace) -> None:
    is_summary = args.importance or args.effect or args.by_field
    if len(args.effect or ()) > 2:
        raise ValueError(f"--effect takes one column or two, and got {len(args.effect)}.")
    if args.csv and not (is_summary or args.by_column):
        raise ValueError("--csv needs a table: --by-column, --importance, --effect or --by-field.")
    args.top = args.top or (VALUES if args.effect else TERMS)
    outputs.check_outputs([args.output, args.plot], [args.model, args.data])
    outputs.prepare_plot(args.plot, "--plot")
    model = inputs.read_model(args.model)
    file = inputs.data_for_model(args, model, keeps_empty_rows=True)
    model.set_params(backend="numpy")  # a few probabilities are not worth compiling for

    X = next(file.chunks((args.rows or ROWS_TO_AVERAGE) if is_summary else 1)).X
    with file.naming_errors():
        explanation = model.explain(X, args.label)
    if is_summary:
        lines = _summary(explanation, args)
    elif args.csv:
        names = list(explanation.column_totals())
        totals = islice(_totals(model, file, args, names), args.rows)
        lines = chain([outputs.csv_line(names)], totals)
    else:
        lines = islice(_rows(model, file, args), args.rows or ROWS_TO_SHOW)
    outputs.write_lines(args.output, lines)
    if args.plot is not None:
        outputs.write_plot(args.plot, _plot(explanation, args))


def _plot(explanation: Explanation, args: argparse.Namespace) -> Any:
    if args.importance:
        return plots.column_importance(explanation, args.top)
    if args.effect:
        return plots.column_effect(explanation, *args.effect, n=args.top)
    if args.by_field:
        return plots.field_pairs(explanation, args.top)
    return plots.row_contributions(explanation, 0, args.top, by_column=args.by_column)


def _rows(model: Any, file: DataFile, args: argparse.Namespace) -> Iterator[str]:
    """Yield a paragraph for each row, with its score and its largest terms."""
    for X, _, _, first_row in file.chunks(min(args.rows or ROWS_TO_SHOW, args.chunk_rows)):
        with file.naming_errors(first_row):
            explanation = model.explain(X, args.label)
            p = model.predict_proba(X) if isinstance(model, Classification) else None
            for row in range(len(explanation)):
                terms = largest_terms(explanation, row, args.top, args.by_column)
                text = f"row {first_row + row + 1}: score {sum(t.value for t in terms):.6g}"
                if p is not None:
                    c = p[row].argmax() if p.shape[1] > 2 else 1
                    if args.label is not None:
                        c = class_number(args.label, model.classes_, "--label")
                    text += f", P({model.classes_.tolist()[c]!r}) = {p[row, c]:.4g}"
                for names, value, attention in terms:
                    share = "" if attention is None else f"  (attention {attention:.0%})"
                    text += "\n" + _line(f"{value:+.5g}", " × ".join(names) + share)
                yield "\n" * (first_row + row > 0) + text


def _totals(
    model: Any, file: DataFile, args: argparse.Namespace, names: list[str]
) -> Iterator[str]:
    """Yield each row's total for each of the named columns, as a line of CSV."""
    chunk_rows = min(args.chunk_rows, args.rows or CELLS, math.ceil(CELLS / len(names)))
    for X, _, _, first_row in file.chunks(chunk_rows):
        with file.naming_errors(first_row):
            table = model.explain(X, args.label).column_totals()
            if list(table) != names:
                raise ValueError("A field here is not among the model's. Leave its entries out.")
        for row in np.column_stack(list(table.values())):
            yield ",".join(map(repr, row.tolist()))


def _summary(explanation: Explanation, args: argparse.Namespace) -> Iterator[str]:
    if args.importance:
        table = explanation.column_importance()
        heading = "Standard deviation of each column's totals"
    elif args.effect:
        table = explanation.column_effect(*args.effect)
        heading = f"Effect of {printable(' × '.join(args.effect))} on the score"
    else:
        table = _field_interactions(explanation)
        heading = "Mean absolute contribution of each pair of fields"
    lines = list(zip(*(column.tolist() for column in table.values()), strict=True))
    if args.csv:
        yield from map(outputs.csv_line, [list(table), *lines])
        return
    yield f"{heading}, over {len(explanation):,} rows"
    if args.effect:
        for line in np.sort(np.argsort(-table["rows"], kind="stable")[: args.top]):
            *values, count, effect, std = lines[line]
            name = " × ".join(map(str, values))
            yield _line(f"{effect:+.5g}", f"{name}  (rows {count:,}, std {std:.3g})")
    else:
        yield from (_line(f"{size:.5g}", " × ".join(names)) for *names, size in lines[: args.top])
    if len(lines) > args.top and not args.by_field:
        yield _line("", f"{len(lines) - args.top:,} more: see --top, or --csv")


def _field_interactions(explanation: Explanation) -> Table:
    strength, names = explanation.field_strength(), np.array(explanation.field_names, object)
    pairs = np.argwhere(np.triu(strength))
    f, g = pairs[np.argsort(-strength[tuple(pairs.T)], kind="stable")].T
    return {"first": names[f], "second": names[g], "strength": strength[f, g]}


def _line(number: str, name: str) -> str:
    return f"{number:>12}  {printable(name)}"
