"""The model, initialization, marks and hints of each assignment in tutorials/assignments."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from handfm import gradcheck
from handfm.data.rows import Array
from handfm.reference import afm, ffm, fm, linear
from handfm.reference.batch import PER_FEATURE, Arrays, Batch


class Block(NamedTuple):
    """An array of parameters, initialized from a normal with this mean and standard deviation."""

    axes: str  # a letter for each: D features, F fields, k factors, t hidden units
    mean: float = 0.0
    std: float = 0.0


class Assignment(NamedTuple):
    """A model to implement. `marks` is in the order of the stages, and sums to OUT_OF."""

    forward: Callable[[Arrays, Batch], tuple[Array, Arrays]]
    backward: Callable[[Arrays, Batch, Arrays, Array], Arrays]
    blocks: dict[str, Block]
    marks: dict[str, int]
    hints: dict[str, str]  # for "score", and for each block's gradient

    def shapes(self, **sizes: int) -> dict[str, tuple[int, ...]]:
        return {name: tuple(sizes[a] for a in block.axes) for name, block in self.blocks.items()}


OUT_OF = 100
HIDDEN_UNITS = 8  # t, in AFM's `start`
LINEAR = {"w0": Block(""), "w": Block("D")}
ADD_AT = "An indexed += adds only once to a place that is named twice: that needs np.add.at."
LINEAR_HINTS = {
    "w0": "Every row uses w0, and the batch's loss is the sum of its rows' losses (LIN.2).",
    "w": "By how much does a row's score move when one entry's w does (LIN.3)?",
}


def _fwfm_forward(params: Arrays, batch: Batch) -> tuple[Array, Arrays]:
    """Compute the field-weighted FM through FFM, so that its forward pass is not given away."""
    params, batch = _feature_for_each_entry(params, batch)
    # If both vectors carry the square root of a pair's weight, FFM's product has that weight. A
    # negative weight has no real root, so the weight is written as a difference of two squares.
    weight = (params["R"] + params["R"].T)[batch.f.ravel(), :, None] / 2  # (entries, F, 1)
    plus, minus = (
        ffm.forward(params | {"V": params["V"][:, None] * (weight + sign) / 2}, batch)[0]
        for sign in (1, -1)
    )
    return linear.forward(params, batch) + plus - minus, {}


def _fwfm_backward(params: Arrays, batch: Batch, cache: Arrays, d_score: Array) -> Arrays:
    """Differentiate numerically, so that the package contains no derivation to copy."""
    params, apart = _feature_for_each_entry(params, batch)
    gradients = gradcheck.complex_step(lambda at: d_score @ _fwfm_forward(at, apart)[0], params)
    return gradients | {name: gradients[name][apart.j] for name in PER_FEATURE}


def _feature_for_each_entry(params: Arrays, batch: Batch) -> tuple[Arrays, Batch]:
    """Return an equivalent model and batch in which no two entries share a feature."""
    copies = {name: params[name][batch.j.ravel()] for name in PER_FEATURE}
    return params | copies, batch._replace(j=np.arange(batch.j.size).reshape(batch.j.shape))


ASSIGNMENTS = {
    "fm": Assignment(
        fm.forward,
        fm.backward,
        LINEAR | {"V": Block("Dk", std=0.1)},
        {
            "loops": 15, "forward": 10, "forward, vectorised": 10, "forward, long rows": 5,
            "gradient of w0": 5, "gradient of w": 5, "gradient of V": 20,
            "backward, vectorised": 10, "start": 5, "training": 15,
        },
        LINEAR_HINTS | {
            "score": "Each pair counts once, and no entry is paired with itself (lesson 2).",
            "V": "What is an entry's vector multiplied by? Is it its own partner (lesson 3)?",
        },
    ),
    "ffm": Assignment(
        ffm.forward,
        ffm.backward,
        LINEAR | {"V": Block("DFk", std=0.1)},
        {
            "loops": 15, "forward": 15, "forward, vectorised": 15,
            "gradient of w0": 2, "gradient of w": 3, "gradient of V": 20,
            "backward, vectorised": 10, "start": 5, "training": 15,
        },
        LINEAR_HINTS | {
            "score": "Each end of a pair uses its vector for the other end's field, and no entry "
            "is paired with itself (lesson 7).",
            "V": "Which entries does V[j_a, g] meet, and which of their vectors (lesson 7)? "
            + ADD_AT,
        },
    ),
    "afm": Assignment(
        afm.forward,
        afm.backward,
        LINEAR | {
            "V": Block("Dk", std=0.1), "W": Block("kt", std=0.5), "b": Block("t", mean=0.01),
            "h": Block("t", std=0.1), "p": Block("k", mean=10),
        },
        {
            "loops": 10, "forward": 10, "forward, vectorised": 5, "forward, large logits": 5,
            "gradient of w0": 2, "gradient of w": 3, "gradient of p": 5, "gradient of h": 10,
            "gradient of b": 5, "gradient of W": 5, "gradient of V": 15,
            "backward, vectorised": 5, "start": 5, "training": 15,
        },
        LINEAR_HINTS | {
            "score": "The attention must add up to 1 over the real pairs of each row (lesson 8).",
            "p": "What is p multiplied by in each row (AFM.9)?",
            "h": "The path to h goes through the softmax, where one logit moves every pair's "
            "attention. Does each row's d_logit add up to 0 (AFM.11 to AFM.13)?",
            "b": "Get h right first. Then, what does a unit that is off pass back (AFM.14)?",
            "W": "Get b right first. Then write out one number of z, and find W in it (AFM.16).",
            "V": "There are two paths from e to the score, and each entry is in several pairs, "
            f"at either end (AFM.17 to AFM.19). {ADD_AT}",
        },
    ),
    "fwfm": Assignment(
        _fwfm_forward,
        _fwfm_backward,
        LINEAR | {"V": Block("Dk", std=0.1), "R": Block("FF", mean=1)},
        {
            "loops": 10, "forward": 10, "forward, vectorised": 10,
            "gradient of w0": 2, "gradient of w": 3, "gradient of V": 15, "gradient of R": 20,
            "backward, vectorised": 10, "start": 5, "training": 15,
        },
        LINEAR_HINTS | {
            "score": "R need not be symmetric, and a pair's weight takes two numbers from it. "
            "Each pair counts once, and no entry is paired with itself.",
            "V": "Write out every term of the score that holds one entry's vector.",
            "R": "Which pairs use R[f, g], and how much of it? Try f and g both apart and equal. "
            + ADD_AT,
        },
    ),
}  # fmt: skip
