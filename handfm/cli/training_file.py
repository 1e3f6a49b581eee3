"""A first reading of a training file, which finds what `fit` must know before it starts."""

from collections.abc import Iterable, Iterator
from typing import Any

from handfm.cli import labels
from handfm.data.rows import Array, Rows
from handfm.encoding.encoder import Encoder, fit_chunks
from handfm.estimators.sources import Source, Stream
from handfm.io.data_file import Chunk, DataFile


def measure(
    file: DataFile, chunks: Iterable[Chunk], encoder: Encoder | None
) -> tuple[int, dict[str, Any]]:
    """The number of rows, and how wide sparse ones are. Fits `encoder`, if there is one."""
    n_rows = 0
    widths: dict[str, Any] = {"n_features": 0, "n_fields": 0}

    def measured() -> Iterator[Any]:
        nonlocal n_rows
        for X, *_ in chunks:
            if isinstance(X, Rows):
                widths["n_features"] = max(widths["n_features"], X.n_features)
                widths["n_fields"] = max(widths["n_fields"], X.n_fields)
                widths["feature_names"] = X.feature_names  # a later chunk's include the earlier
            n_rows += len(X if isinstance(X, Rows) else X.lines)
            yield X

    with file.naming_errors():
        if encoder is not None:
            fit_chunks(encoder, measured())
        else:
            for _ in measured():
                pass
    return n_rows, widths


def source(
    file: DataFile, args: Any, encoder: Encoder | None, model: Any
) -> tuple[Source, Array | None]:
    """The file as `fit` takes it, and its two classes, if it has classes. Fits `encoder`."""
    tally = labels.Tally(file)
    if args.stream:
        n_rows, widths = measure(file, tally.watch(file.chunks(args.chunk_rows)), encoder)
    else:
        tally.add(whole := file.read())
    classes = tally.classes(args.task) if model is None else getattr(model, "classes_", None)
    known = classes, encoder, file.target
    if not args.stream:
        y = labels.targets(file, whole, classes)
        if encoder is not None:  # here, so that its choices are shown before training starts
            with file.naming_errors():
                encoder.fit(whole.X)
        return Source(whole.X, y, whole.weight, *known), classes

    def chunks() -> Iterator[Chunk]:
        for chunk in file.chunks(args.chunk_rows):
            yield chunk._replace(y=labels.targets(file, chunk, classes))

    stream = Stream(
        *(chunks, None, None, *known),
        n_rows=n_rows,
        chunk_rows=args.chunk_rows,
        widths=widths,
        naming_errors=file.naming_errors,
    )
    return stream, classes
