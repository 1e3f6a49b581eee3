"""A vocabulary file, with which `handfm convert` numbers the features of several tables alike."""

import json
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array
from handfm.encoding.encoder import Encoder
from handfm.io.opening import FilePath, atomic_write
from handfm.storage import encoders
from handfm.storage.archive import VERSION

FORMAT = "handfm vocabulary"


class Vocabulary(NamedTuple):
    encoder: Encoder
    target: str | None
    classes: Array | None


def write(path: FilePath, vocabulary: Vocabulary) -> None:
    encoder, target, classes = vocabulary
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "target": target,
        "classes": None if classes is None else classes.tolist(),
        "encoder": encoders.write(encoder),
    }
    with atomic_write(path) as file:
        file.write(json.dumps(saved).encode())


def read(path: FilePath) -> Vocabulary:
    try:
        with open(path, "rb") as file:
            saved = json.load(file)
        if saved["format"] != FORMAT or saved["version"] > VERSION:
            raise ValueError("it has another format, or a newer version")
        encoder, target = encoders.read(saved["encoder"]), saved["target"]
        if not encoder.__sklearn_is_fitted__():
            raise ValueError("it has no columns")
        classes = None if saved["classes"] is None else np.array(saved["classes"]).reshape(2)
        return Vocabulary(encoder, None if target is None else str(target), classes)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path} can't be read as a vocabulary ({error}). Give a file that --save-vocabulary "
            "wrote, or a model that was trained on a table."
        ) from None
