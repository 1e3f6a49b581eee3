"""An exported model in ONNX Runtime, beside the model that it came from."""

import io
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import handfm

onnxruntime.set_default_logger_severity(4)  # a refusal is logged as well as raised
TYPES = {"tensor(string)": object, "tensor(double)": float, "tensor(int64)": np.int64}


class Refused(Exception):
    pass


class Served:
    def __init__(self, model):
        with tempfile.TemporaryDirectory() as folder:
            self.description = handfm.save_onnx(path := Path(folder, "model.onnx"), model)
            self.model, self.contents = model, path.read_bytes()
        self.proto = onnx.load(io.BytesIO(self.contents))
        onnx.checker.check_model(self.proto, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(self.contents, options)
        self.types = {given.name: TYPES[given.type] for given in self.session.get_inputs()}

    @property
    def classes(self):
        return json.loads(self.session.get_modelmeta().custom_metadata_map["classes"])

    def __call__(self, inputs):
        feed = {name: np.array(inputs[name], dtype) for name, dtype in self.types.items()}
        try:
            (result,) = self.session.run(None, feed)
        except InvalidArgument as error:
            raise Refused(error) from None
        return result

    def expected(self, X):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return getattr(self.model, "predict_proba", self.model.predict)(X)

    def assert_agrees(self, X, inputs=None):
        """`inputs` are the prepared values, if they differ from the cells."""
        expected, result = self.expected(X), self(X if inputs is None else inputs)
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)
        return result


def padded(rows):
    batch = handfm.reference.pad(rows)
    return {"indices": batch.j, "values": batch.x, "fields": batch.f}


def scrambled(model):
    """Give every feature weights of its own, so that a wrong feature changes the prediction."""
    rng = np.random.default_rng(0)
    model.coef_ = rng.normal(0, 0.3, model.coef_.shape)
    model.factors_ = rng.normal(0, 0.1, model.factors_.shape)
    return model
