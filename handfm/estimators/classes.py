"""The built-in models, each as a classifier and as a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass

from handfm.estimators.hyperparameters import CLASS_WEIGHT, FIELDS, LOSS, PARAMETERS
from handfm.estimators.parameters import Parameter
from handfm.estimators.supervised import Estimator
from handfm.estimators.tasks import Classification, Regression
from handfm.models.afm import AFM
from handfm.models.base import Model
from handfm.models.ffm import FFM
from handfm.models.fm import FM

_ATTENTION = """
    attention_size : int
        t, the number of hidden units in the attention network.
    l2_attention : float
        λ for the attention matrix W.
    dropout : float
        The share of the pooled vector that each training step drops.
    pretrain_epochs : int
        Train w0, w and V as an FM for this many epochs first.
    use_attention : bool
        False gives exactly FM."""


class _FM(Estimator):
    def _model(self) -> Model:
        return FM(self.n_factors)


@dataclass(kw_only=True, eq=False, repr=False)
class _FFM(Estimator):
    n_factors: int = 8  # each vector has only one field to describe
    fields: Sequence[int | str] | None = None

    def _model(self) -> Model:
        return FFM(self.n_factors)


@dataclass(kw_only=True, eq=False, repr=False)
class _AFM(Estimator):
    attention_size: int = 16
    l2_attention: float = 0.0
    dropout: float = 0.0
    pretrain_epochs: int = 0
    use_attention: bool = True

    attention_W_ = Parameter("W", "The attention network's matrix W, of shape (k, t).")
    attention_b_ = Parameter("b", "Its bias b, of shape (t,).")
    attention_h_ = Parameter("h", "Its output weights h, of shape (t,).")
    attention_p_ = Parameter("p", "The projection p of the pooled vector, of shape (k,).")

    def _model(self) -> Model:
        own = self.attention_size, self.l2_attention, self.dropout, self.pretrain_epochs
        return AFM(self.n_factors, *own) if self.use_attention else FM(self.n_factors)


@dataclass(kw_only=True, eq=False, repr=False)
class FMClassifier(_FM, Classification):
    __doc__ = f"A factorization machine for two classes.\n{PARAMETERS}{CLASS_WEIGHT}"


@dataclass(kw_only=True, eq=False, repr=False)
class FMRegressor(_FM, Regression):
    __doc__ = f"A factorization machine for a real target.\n{PARAMETERS}{LOSS}"


@dataclass(kw_only=True, eq=False, repr=False)
class FFMClassifier(_FFM, Classification):
    __doc__ = f"A field-aware FM for two classes.\n{PARAMETERS}{CLASS_WEIGHT}{FIELDS}"


@dataclass(kw_only=True, eq=False, repr=False)
class FFMRegressor(_FFM, Regression):
    __doc__ = f"A field-aware FM for a real target.\n{PARAMETERS}{LOSS}{FIELDS}"


@dataclass(kw_only=True, eq=False, repr=False)
class AFMClassifier(_AFM, Classification):
    __doc__ = f"An attentional FM for two classes.\n{PARAMETERS}{CLASS_WEIGHT}{_ATTENTION}"


@dataclass(kw_only=True, eq=False, repr=False)
class AFMRegressor(_AFM, Regression):
    __doc__ = f"An attentional FM for a real target.\n{PARAMETERS}{LOSS}{_ATTENTION}"


ESTIMATORS: dict[tuple[str, str], type[Estimator]] = {
    ("fm", "binary"): FMClassifier,
    ("fm", "regression"): FMRegressor,
    ("ffm", "binary"): FFMClassifier,
    ("ffm", "regression"): FFMRegressor,
    ("afm", "binary"): AFMClassifier,
    ("afm", "regression"): AFMRegressor,
}
