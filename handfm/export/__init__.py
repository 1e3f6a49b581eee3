"""Export to ONNX: one graph from the raw columns to the prediction. Begin with `formulas.py`."""

import json

from handfm.data.messages import setting
from handfm.encoding.values import printable
from handfm.estimators.supervised import Estimator
from handfm.export import entries, formulas
from handfm.export.graph import DOUBLE, Graph
from handfm.export.spellings import TEXT_RULES
from handfm.io.opening import FilePath, atomic_write

MAX_BYTES = 2_000_000_000  # an ONNX file is one protocol buffer, which must be under 2 GiB


def save_onnx(path: FilePath, model: Estimator) -> str:
    """Write a fitted classifier or regressor as an ONNX file, which appears whole or not at all.

    Return the description of what a caller must pass, which the file also holds. The output is
    that of `predict_proba`, or of a regressor's `predict`. This needs the package `onnx`.
    """
    if not isinstance(model, Estimator):
        given = type(model).__name__
        raise TypeError(f"The second argument must be a classifier or a regressor, not {given}.")
    state = model._fitted
    schema, weights = state.schema, state.weights
    if weights.model.name not in formulas.MODELS:
        raise ValueError(
            "A model of your own is Python code, which can't be written as ONNX. Serve it from "
            "Python, or export an FM, FFM, AFM or DeepFM."
        )
    g = Graph(schema.encoder.kinds_ if schema.encoder else ())
    j, f, x = entries.of_inputs(g, schema)
    draws = [params for part in weights.parts for params in formulas.draws_of(part)]
    size = sum(theta.nbytes for params in draws for theta in params.values())
    if (size := size + sum(node.ByteSize() for node in g.nodes)) > MAX_BYTES:
        raise ValueError(
            f"The model takes {size:,} bytes, and an ONNX file can hold {MAX_BYTES:,}. Reduce "
            f"{setting('n_factors')}, the number of features or, if it has draws, their number."
        )
    y, metadata = formulas.prediction(g, weights, j, f, x), {}
    if schema.classes is None:
        output = g.output("prediction", y, "The predicted value.")
    else:
        metadata["classes"] = json.dumps(schema.classes.tolist(), default=str)
        meaning = f"The probability of each of the classes {metadata['classes']}."
        output = g.output("probabilities", y, meaning, schema.n_classes)
    lines = ["Inputs:", *g.descriptions.values(), "Output:", output]
    if schema.encoder and any(i.type.tensor_type.elem_type != DOUBLE for i in g.inputs.values()):
        lines.append(TEXT_RULES)
    metadata["description"] = "\n".join(map(printable, lines))
    with atomic_write(path) as file:
        file.write(g.serialized(type(model).__name__, metadata))
    return metadata["description"]
