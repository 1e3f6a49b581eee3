"""DeepFM, which adds a ReLU network on the fields' embeddings to FM's interactions."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from handfm import reference
from handfm.data.rows import Array
from handfm.data.statistics import Scales
from handfm.models.base import Model, Shapes
from handfm.reference.batch import Arrays, Batch


@dataclass
class DeepFM(Model):
    hidden_sizes: tuple[int, ...] = (128, 128)
    n_classes: int = 0  # with a score for each of three or more classes, or else 0
    dropout: float = 0.0

    name, reference, driver = "deepfm", reference.deepfm, "deepfm"
    field_aware, has_network, is_multilinear = True, True, False

    @property
    def sizes(self) -> dict[str, Any]:
        own = {"hidden_sizes": list(map(int, self.hidden_sizes)), "n_classes": self.n_classes}
        return super().sizes | own

    @property
    def score_shape(self) -> tuple[int, ...]:
        return (self.n_classes,) if self.n_classes else ()

    def with_classes(self, n_classes: int) -> Model:
        return replace(self, n_classes=n_classes)

    def of_class(self, params: Arrays, c: int) -> Arrays:
        return params | {name: params[name][..., c] for name in ("w0", "w", "p", "h")}

    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        k, C = self.n_factors, self.score_shape
        shapes = {"w0": C, "w": (n_features, *C), "V": (n_features, k), "p": (k, *C)}
        for layer, (n_inputs, t) in enumerate(pairwise([n_fields * k, *self.hidden_sizes]), 1):
            shapes |= {f"W{layer}": (n_inputs, t), f"b{layer}": (t,)}
        return shapes | {"h": (self.hidden_sizes[-1], *C)}

    def factor_unit(self, score_unit: float) -> float:
        return 1.0  # p and h carry the whole scale of the score

    def partners(self, entries: float, n_fields: int) -> float:
        return max(n_fields - 1, 1.0)

    def work(self, params: Arrays, n: Any) -> Any:
        return n * self.n_factors + sum(params[name].size for name in self.decayed_blocks[1:]) // 8

    def memory(self, params: Arrays, n: int) -> int:
        F = len(params["W1"]) // self.n_factors
        return (n + F) * (F + self.n_factors + self.n_classes) + 3 * sum(self.hidden_sizes)

    def initialize_shared(
        self, rng: Generator, scales: Scales, score_unit: float, n_fields: int
    ) -> Arrays:
        sizes = self.n_factors, self.hidden_sizes, self.n_classes
        initial = reference.deepfm.start(rng, 0, n_fields, *sizes)
        return {name: theta for name, theta in initial.items() if name not in ("w0", "w", "V")}

    def shared_units(self, score_unit: float, n_fields: int) -> dict[str, float]:
        """p multiplies a sum over all the pairs of fields, whose size grows with their number."""
        layers = dict.fromkeys(list(self.shapes(1, 1))[4:], 1.0)
        return layers | {"p": score_unit / n_fields, "h": score_unit}

    @property
    def decayed_blocks(self) -> list[str]:
        return ["V", *(f"W{layer + 1}" for layer in range(len(self.hidden_sizes))), "h"]

    def dropout_masks(self, rng: Generator, n_rows: int) -> Array | None:
        """Random bytes are far quicker to draw than floats, so the rate is a number of 256ths."""
        if (dropped := int(256 * self.dropout)) == 0:
            return None
        width = sum(self.hidden_sizes)
        words = rng.bit_generator.random_raw((n_rows, -(-width // 8)))
        return (words.view(np.uint8)[:, :width] >= dropped) * np.float32(256 / (256 - dropped))

    def interaction_terms(
        self, params: Arrays, batch: Batch, a: Array, b: Array
    ) -> tuple[Array, None]:
        u = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)
        dots = ((u * params["p"]) @ u.transpose(0, 2, 1))[:, a, b]
        return dots * (batch.f[:, a] != batch.f[:, b]), None

    def interaction_sums(self, params: Arrays, batch: Batch, share: Array) -> Array:
        """An entry's partners are the sum over all the fields, minus its own field."""
        shared = reference.deepfm.embed(params, batch._replace(x=batch.x * share))  # (B, F, k)
        partners = (shared.sum(axis=1, keepdims=True) - shared) * params["p"]
        row = np.arange(len(shared))[:, None]
        return np.einsum("Bnk,Bnk->Bn", params["V"][batch.j], partners[row, batch.f]) * batch.x

    def numbers_per_pair(self, params: Arrays) -> int:
        return self.n_factors

    def network_term(self, params: Arrays, batch: Batch) -> Array:
        activations = reference.deepfm.network(params, reference.deepfm.embed(params, batch))
        return activations[f"r{len(self.hidden_sizes)}"] @ params["h"]
