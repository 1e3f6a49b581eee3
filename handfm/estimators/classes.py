"""The built-in models, each as a classifier and as a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass

from handfm.estimators.hyperparameters import CLASS_WEIGHT, FIELDS, LOSS, PARAMETERS
from handfm.estimators.parameters import Parameter
from handfm.estimators.supervised import Estimator
from handfm.estimators.tasks import Classification, Regression
from handfm.models.afm import AFM
from handfm.models.base import Model
from handfm.models.deepfm import DeepFM
from handfm.models.ffm import FFM
from handfm.models.fm import FM
from handfm.reference.batch import Arrays
from handfm.solvers.hyperparameters import NetworkHyperparameters
from handfm.solvers.network import NetworkSgd
from handfm.solvers.sgd import Sgd
from handfm.solvers.supervised import SupervisedSolver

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
_NETWORK = """
    hidden_sizes : list of int
        The number of units in each hidden layer of the network.
    dropout : float
        The share of the hidden units that each training step drops.
    weight_decay : float
        The share by which V and the network's weights shrink in each epoch.
    batch_size : int or "auto"
        Rows in each step. "auto" is a hundredth of the rows, from 32 to 256."""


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
class _DeepFM(Estimator):
    hidden_sizes: Sequence[int] = (128, 128)
    dropout: float = 0.1
    weight_decay: float = 0.12
    batch_size: int | str = "auto"
    fields: Sequence[int | str] | None = None
    optimizer: str = "adam"
    patience: int = 8

    _hyperparameter_class = NetworkHyperparameters

    projection_ = Parameter("p", "The weights p of the k interaction sums, of shape (k,).")

    @property
    def network_(self) -> Arrays:
        """The layers W1, b1, W2, b2... and the output weights h. They are the live arrays."""
        params = self._fitted.weights.params
        return {name: params[name] for name in params if name not in ("w0", "w", "V", "p")}

    def _model(self) -> Model:
        return DeepFM(self.n_factors, tuple(self.hidden_sizes), dropout=self.dropout)

    def _solver(self) -> type[SupervisedSolver]:
        return NetworkSgd if (solver := super()._solver()) is Sgd else solver


@dataclass(kw_only=True, eq=False, repr=False)
class FMClassifier(_FM, Classification):
    __doc__ = f"A factorization machine for classes.\n{PARAMETERS}{CLASS_WEIGHT}"


@dataclass(kw_only=True, eq=False, repr=False)
class FMRegressor(_FM, Regression):
    __doc__ = f"A factorization machine for a real target.\n{PARAMETERS}{LOSS}"


@dataclass(kw_only=True, eq=False, repr=False)
class FFMClassifier(_FFM, Classification):
    __doc__ = f"A field-aware FM for classes.\n{PARAMETERS}{CLASS_WEIGHT}{FIELDS}"


@dataclass(kw_only=True, eq=False, repr=False)
class FFMRegressor(_FFM, Regression):
    __doc__ = f"A field-aware FM for a real target.\n{PARAMETERS}{LOSS}{FIELDS}"


@dataclass(kw_only=True, eq=False, repr=False)
class AFMClassifier(_AFM, Classification):
    __doc__ = f"An attentional FM for classes.\n{PARAMETERS}{CLASS_WEIGHT}{_ATTENTION}"


@dataclass(kw_only=True, eq=False, repr=False)
class AFMRegressor(_AFM, Regression):
    __doc__ = f"An attentional FM for a real target.\n{PARAMETERS}{LOSS}{_ATTENTION}"


@dataclass(kw_only=True, eq=False, repr=False)
class DeepFMClassifier(_DeepFM, Classification):
    __doc__ = f"An FM and a network for classes.\n{PARAMETERS}{CLASS_WEIGHT}{_NETWORK}{FIELDS}"


@dataclass(kw_only=True, eq=False, repr=False)
class DeepFMRegressor(_DeepFM, Regression):
    __doc__ = f"An FM and a network for a real target.\n{PARAMETERS}{LOSS}{_NETWORK}{FIELDS}"


# By model and task. The classifier of "binary" also takes three or more classes.
ESTIMATORS: dict[tuple[str, str], type[Estimator]] = {
    ("fm", "binary"): FMClassifier,
    ("fm", "regression"): FMRegressor,
    ("ffm", "binary"): FFMClassifier,
    ("ffm", "regression"): FFMRegressor,
    ("afm", "binary"): AFMClassifier,
    ("afm", "regression"): AFMRegressor,
    ("deepfm", "binary"): DeepFMClassifier,
    ("deepfm", "regression"): DeepFMRegressor,
}
