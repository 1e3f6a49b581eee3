"""Factorization machines (FM, FFM, AFM, DeepFM) written by hand in NumPy and Numba.

The names in `__all__`, here and in the modules listed there, are the public interface.
Everything else is private. To read the source, begin with `reference/`, and then `training.py`.
"""

from handfm import datasets, gradcheck, metrics, plots, reference
from handfm.data.rows import Rows
from handfm.encoding.encoder import Encoder
from handfm.estimators.classes import (
    AFMClassifier,
    AFMRegressor,
    DeepFMClassifier,
    DeepFMRegressor,
    FFMClassifier,
    FFMRegressor,
    FMClassifier,
    FMRegressor,
)
from handfm.estimators.loading import load, load_libffm_model, save_libffm_model
from handfm.estimators.own import Classifier, Regressor
from handfm.estimators.recommender import FMRecommender
from handfm.export import save_onnx
from handfm.io.data_file import read_chunks
from handfm.io.sparse_text import read_libffm, read_libsvm
from handfm.io.sparse_writing import write_libffm, write_libsvm

__version__ = "0.1.0"

__all__ = [
    "AFMClassifier",
    "AFMRegressor",
    "Classifier",
    "DeepFMClassifier",
    "DeepFMRegressor",
    "Encoder",
    "FFMClassifier",
    "FFMRegressor",
    "FMClassifier",
    "FMRecommender",
    "FMRegressor",
    "Regressor",
    "Rows",
    "datasets",
    "gradcheck",
    "load",
    "load_libffm_model",
    "metrics",
    "plots",
    "read_chunks",
    "read_libffm",
    "read_libsvm",
    "reference",
    "save_libffm_model",
    "save_onnx",
    "write_libffm",
    "write_libsvm",
]

# A pickle names a class by its module. This one is public, and so will never move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
