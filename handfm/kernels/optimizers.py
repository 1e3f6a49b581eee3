"""SGD, AdaGrad and Adam, for one number or one vector of parameters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from handfm.data.rows import Array
from handfm.kernels.jit import INLINED, inlined
from handfm.kernels.primitives import prefetch, sqrt

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Block(NamedTuple):
    """A block of parameters, with its optimizer state and its regularization."""

    theta: Any
    G: Any  # AdaGrad's sum of squared gradients, Adam's second moment v, or None
    m: Any  # Adam's first moment, or None
    unit: Array  # one for each row of theta; see the reference's `Rule`
    l2: Array


def block_of(arrays: Iterable[Any], unit: Array, l2: Array) -> Block:
    """`arrays` are the parameters, and then the optimizer's state in the reference's order."""
    theta, *state = arrays
    m, G = [None, None, *state][-2:]
    return Block(theta, G, m, np.atleast_1d(unit), np.atleast_1d(l2))


class Optimizer(NamedTuple):
    """The optimizer, after `step` steps."""

    learning_rate: float
    step: int
    m_scale: float = 1.0  # Adam's bias corrections at this step
    v_scale: float = 1.0


@inlined
def advance(optimizer: Optimizer) -> Optimizer:
    """Increment the step count. The compiler drops the bias corrections unless Adam uses them."""
    step = optimizer.step + 1
    m_scale, v_scale = 1 / (1 - BETA_1 ** float(step)), 1 / (1 - BETA_2 ** float(step))  # OPT.6
    return Optimizer(optimizer.learning_rate, step, m_scale, v_scale)


def sgd(optimizer: Optimizer, block: Block, where: Any, unit: Any, gradient: Any) -> None:
    block.theta[where] -= optimizer.learning_rate * unit * unit * gradient  # OPT.2 OPT.8


def adagrad(optimizer: Optimizer, block: Block, where: Any, unit: Any, gradient: Any) -> None:
    gradient = unit * gradient  # OPT.8
    block.G[where] = G = block.G[where] + gradient * gradient  # OPT.3
    block.theta[where] += -optimizer.learning_rate * unit * gradient / sqrt(G)  # OPT.4 OPT.8


def adam(optimizer: Optimizer, block: Block, where: Any, unit: Any, gradient: Any) -> None:
    gradient = unit * gradient  # OPT.8
    block.m[where] = m = BETA_1 * block.m[where] + (1 - BETA_1) * gradient  # OPT.5
    block.G[where] = v = BETA_2 * block.G[where] + (1 - BETA_2) * gradient * gradient  # OPT.5
    m_hat, v_hat = optimizer.m_scale * m, optimizer.v_scale * v  # OPT.6
    block.theta[where] -= optimizer.learning_rate * unit * m_hat / (sqrt(v_hat) + EPSILON)  # OPT.7


def descend(optimizer: Optimizer, block: Block, where: Any, unit: Any, gradient: Any) -> None:
    """Update `block.theta[where]`. The gradient already includes its L2 term."""
    raise TypeError("descend can be called only by compiled code.")


@overload(descend, jit_options=INLINED)
def _by_state(optimizer: Optimizer, block: Block, where: Any, unit: Any, gradient: Any) -> Any:
    """The type of the state chooses the optimizer, so a kernel holds the code of only one."""
    return (adam, adagrad, sgd)[list(block).count(types.none)]


@inlined
def prefetch_block(block: Block, where: Any) -> None:
    """Prefetch what `descend` will need."""
    prefetch(block.theta, where)
    prefetch(block.G, where)
