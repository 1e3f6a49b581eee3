"""SGD, AdaGrad and Adam, for one number or one vector of parameters."""

from typing import Any, NamedTuple

from handfm.data.rows import Array
from handfm.kernels.jit import inlined
from handfm.kernels.primitives import prefetch, sqrt

SGD, ADAGRAD, ADAM = 0, 1, 2
CODES = {"sgd": SGD, "adagrad": ADAGRAD, "adam": ADAM}
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Block(NamedTuple):
    """A block of parameters, with its optimizer state and its regularization."""

    theta: Any
    G: Any  # AdaGrad's sum of squared gradients, or Adam's second moment v
    m: Any  # Adam's first moment. If the optimizer has no G or no m, theta is a placeholder for it
    unit: Array  # one for each row of theta; see the reference's `Rule`
    l2: Array


class Optimizer(NamedTuple):
    """The optimizer, after `step` steps."""

    kind: int
    learning_rate: float
    step: int
    m_scale: float = 1.0  # Adam's bias corrections at this step
    v_scale: float = 1.0


@inlined
def advance(optimizer: Optimizer) -> Optimizer:
    """Increment the step count, and update Adam's bias corrections."""
    kind, learning_rate, step, m_scale, v_scale = optimizer
    step += 1
    if kind == ADAM:
        m_scale, v_scale = 1 / (1 - BETA_1 ** float(step)), 1 / (1 - BETA_2 ** float(step))  # OPT.6
    return Optimizer(kind, learning_rate, step, m_scale, v_scale)


@inlined
def descend(optimizer: Optimizer, block: Block, where: Any, unit: float, gradient: Any) -> None:
    """Update `block.theta[where]`. The gradient already includes its L2 term."""
    gradient = unit * gradient  # OPT.8
    rate = optimizer.learning_rate * unit  # OPT.8
    if optimizer.kind == ADAGRAD:
        G = block.G[where] + gradient * gradient  # OPT.3
        block.G[where] = G
        block.theta[where] -= rate * gradient / sqrt(G)  # OPT.4
    elif optimizer.kind == ADAM:
        m = BETA_1 * block.m[where] + (1 - BETA_1) * gradient  # OPT.5
        v = BETA_2 * block.G[where] + (1 - BETA_2) * gradient * gradient  # OPT.5
        block.m[where], block.G[where] = m, v
        m_hat, v_hat = optimizer.m_scale * m, optimizer.v_scale * v  # OPT.6
        block.theta[where] -= rate * m_hat / (sqrt(v_hat) + EPSILON)  # OPT.7
    else:
        block.theta[where] -= rate * gradient  # OPT.2


@inlined
def prefetch_block(block: Block, where: Any) -> None:
    """Prefetch what `descend` will need."""
    prefetch(block.theta, where)
    prefetch(block.G, where)
