"""An independent check of the hand-derived gradients, using PyTorch's autograd.

The scores are written from the sum over pairs, and share no code with the reference.
"""

from itertools import combinations
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.reference.batch import Arrays, Batch


def torch_gradients(
    model: str, loss: str, params: Arrays, batch: Batch, y: Array, mask: Array | None = None
) -> Arrays:
    """The gradient of the summed loss with respect to each block, dense and in float64.

    `y` is ±1 for the logistic loss. `mask` is AFM's (B, k) dropout mask.
    """
    import torch

    def tensor(values: Any) -> Any:
        return torch.tensor(np.array(values, np.float64))

    theta = {name: tensor(block).requires_grad_() for name, block in params.items()}
    V = theta["V"]
    masks = tensor(np.broadcast_to(1 if mask is None else mask, (len(batch.x), V.shape[-1])))
    total: Any = 0 * sum(block.sum() for block in theta.values())  # an unused block gets zeros

    for row, target in zip(range(len(batch.x)), np.asarray(y).tolist(), strict=True):
        j, f, x, paired = (part[row].tolist() for part in batch)
        score = theta["w0"] + sum(theta["w"][j[a]] * x[a] for a in range(len(x)))
        products = [
            (V[j[a], f[b]] * V[j[b], f[a]] if model == "ffm" else V[j[a]] * V[j[b]]) * x[a] * x[b]
            for a, b in combinations(np.flatnonzero(paired), 2)
        ]
        if products and model == "afm":
            e = torch.stack(products)  # (P, k)
            alpha = torch.softmax(torch.relu(e @ theta["W"] + theta["b"]) @ theta["h"], dim=0)
            score = score + (alpha @ e * masks[row]) @ theta["p"]
        elif products:
            score = score + torch.stack(products).sum()

        if loss == "logistic":
            total = total - torch.nn.functional.logsigmoid(target * score)
        elif loss == "poisson":
            total = total + torch.nn.functional.poisson_nll_loss(score, tensor(target))
        else:
            total = total + (score - target) ** 2 / 2

    total.backward()
    return {name: block.grad.numpy() for name, block in theta.items()}
