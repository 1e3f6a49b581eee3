"""AFM, which weights FM's interactions with an attention network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from handfm import reference
from handfm.data.rows import Array
from handfm.data.statistics import Scales
from handfm.models.base import Model, Shapes
from handfm.models.fm import FM
from handfm.reference.batch import Arrays, Batch

MAX_ENTRIES = 512  # in one row, which then has 130,816 pairs
# e is a product of small numbers, so W must be large and b small, or b alone would decide z.
ATTENTION_UNITS = {"W": 3.0, "b": 0.1, "h": 0.3}


@dataclass
class AFM(Model):
    attention_size: int = 16
    l2_attention: float = 0.0
    dropout: float = 0.0
    pretrain_epochs: int = 0

    name, reference = "afm", reference.afm
    field_aware = is_multilinear = False

    @property
    def sizes(self) -> dict[str, int]:
        return super().sizes | {"attention_size": int(self.attention_size)}

    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        k, t = self.n_factors, self.attention_size
        attention = {"W": (k, t), "b": (t,), "h": (t,), "p": (k,)}
        return {"w0": (), "w": (n_features,), "V": (n_features, k), **attention}

    def factor_unit(self, score_unit: float) -> float:
        return 1.0  # p carries the whole scale of the score

    def partners(self, entries: float, n_fields: int) -> float:
        return max(entries - 1, 1.0)

    def work(self, params: Arrays, n: Any) -> Any:
        return (n * n + 8) * (params["W"].size // 8 + 100)

    def require_short_rows(self, longest: int) -> None:
        if longest > MAX_ENTRIES:
            raise ValueError(
                f"A row has {longest:,} entries, and AFM's limit is {MAX_ENTRIES}, because it "
                "weights every pair. Use another model, or keep fewer entries in each row. A "
                "smooth column has three, where a binned or a scaled one has one."
            )

    def initialize_shared(
        self, rng: Generator, scales: Scales, score_unit: float, n_fields: int
    ) -> Arrays:
        """Scale the reference's values. Its p is 1 for two fields, which make one pair."""
        initial = reference.afm.start(rng, 0, 2, self.n_factors, self.attention_size)
        sizes = ATTENTION_UNITS | {"b": 1.0, "p": scales.pairs * score_unit}
        return {name: size * initial[name] for name, size in sizes.items()}

    def shared_units(self, score_unit: float, n_fields: int) -> dict[str, float]:
        return ATTENTION_UNITS | {"p": score_unit}

    def shared_penalties(self) -> dict[str, float]:
        return {"W": self.l2_attention}

    def amplification(self, params: Arrays, scales: Scales, score_unit: float) -> float:
        """p can grow from its initial size, and attention can give a pair twice its share."""
        return 2 * max(float(np.abs(params["p"]).max()) / (scales.pairs * score_unit), 1)

    def dropout_masks(self, rng: Generator, n_rows: int) -> Array | None:
        if self.dropout == 0:
            return None
        return reference.afm.dropout_mask(rng, (n_rows, self.n_factors), self.dropout)

    def pretraining(self) -> tuple[Model, int] | None:
        return (FM(self.n_factors), self.pretrain_epochs) if self.pretrain_epochs else None

    def interaction_terms(
        self, params: Arrays, batch: Batch, a: Array, b: Array
    ) -> tuple[Array, Array]:
        u = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)
        terms, logit = np.zeros((2, len(batch.x), len(a)))
        for part in self._pair_blocks(params, len(a)):
            e = u[:, a[part]] * u[:, b[part]]  # (B, P, k)
            logit[:, part] = np.maximum(e @ params["W"] + params["b"], 0) @ params["h"]
            terms[:, part] = e @ params["p"]
        alpha = reference.afm.softmax(logit, batch.paired[:, a] & batch.paired[:, b])
        return alpha * terms, alpha
