"""How the recommender's RBMs learn: to predict a masked part of each row from the rest.

The prediction is one mean-field pass, and so its gradient is exact. It has the form of a
contrastive update, whose fused kernel adds it up.
"""

import math
from typing import Protocol

import torch
from torch import Generator, Tensor

from shallow_ext._core.library import use_kernels
from shallow_ext._core.tensors import add_rows, blocks
from shallow_ext.layers.likelihood import weighted_sums
from shallow_ext.optim.contrastive import Statistics, add_gradients
from shallow_ext.ratings import Ratings
from shallow_ext.reference.rbm import BLOCK

_RATINGS_AT_ONCE = 2**21  # shuffled and masked


def row_sums(v: Ratings, W: Tensor, U: Tensor | None = None) -> Tensor:
    """For each row, the sum of value * W[column] + U[column] over its entries."""
    return weighted_sums(v, W.t(), W.new_zeros(W.shape[1]), 0.0, None if U is None else U.t())


def add_row_sums_gradient(v: Ratings, grad: Tensor, grad_W: Tensor, *grad_U: Tensor) -> None:
    """The backward pass of `row_sums`."""
    columns, hidden = grad_W.shape
    if not use_kernels(grad_W):  # the reference's update would take a negative value for a gap
        rows, items = v.users(), v.items.long()
        for block in blocks(v.nnz, hidden, BLOCK):
            terms = grad.index_select(0, rows[block])
            for target in grad_U:
                add_rows(target, items[block], terms)
            add_rows(grad_W, items[block], terms.mul_(v.values[block, None]))
        return
    targets = [grad_W.t(), grad.new_zeros(hidden), grad.new_zeros(columns), *map(Tensor.t, grad_U)]
    add_gradients(targets, Statistics(v, v, grad, torch.zeros_like(grad)), 0.0, 1.0)


def usual_epochs(ratings: int, most: int) -> int:
    """Fewer past a million ratings, where an epoch has more and larger batches."""
    return min(math.ceil(most * math.sqrt(1e6 / ratings)), most)


class MaskedModel(Protocol):
    masked_share: float
    rate: float

    def decays(self) -> list[tuple[Tensor, float]]:
        """Each weight, and the precision of its Gaussian prior."""

    def add_gradients(self, shown: Ratings, masked: Ratings, *grads: Tensor) -> Tensor:
        """Of the summed loss on `masked`. It returns the summed -log P of those entries."""


class Learner:
    """Adam, at a rate that falls to 0."""

    def __init__(self, model: MaskedModel, batches: int, epochs: int, generator: Generator) -> None:
        self._model, self._batches, self._generator = model, batches, generator
        steps = batches * epochs
        self._rates = (model.rate * (1 - step / steps) for step in range(steps))
        self._grads: list[Tensor] = []
        by_decay: dict[float, list[Tensor]] = {}
        for weight, decay in model.decays():
            weight, grad = weight.detach(), torch.zeros_like(weight)
            weight.grad = grad
            self._grads.append(grad)
            # A batch has its share of the ratings, and so of the prior.
            by_decay.setdefault(decay * model.masked_share / batches, []).append(weight)
        groups = [{"params": some, "weight_decay": decay} for decay, some in by_decay.items()]
        self._adam = torch.optim.Adam(groups, fused=True)

    def epoch(self, ratings: Ratings) -> float:
        """The mean loss."""
        device, loss, count = self._grads[0].device, 0.0, 0
        order = torch.randperm(len(ratings), generator=self._generator)
        batches = order.tensor_split(self._batches)
        at_once = max(_RATINGS_AT_ONCE * self._batches // max(ratings.nnz, 1), 1)
        for first in range(0, len(batches), at_once):
            some = batches[first : first + at_once]
            rows, sizes = ratings.select(torch.cat(some))[0], list(map(len, some))
            draws = torch.rand(rows.nnz, generator=self._generator, dtype=torch.float32)
            mask, rows = (draws < self._model.masked_share).to(device), rows.to(device)
            parts = (rows.where(part).split(sizes) for part in (~mask, mask))
            loss += float(sum(map(self._step, *parts)))
            count += int(mask.sum())
        return loss / max(count, 1)

    def _step(self, shown: Ratings, masked: Ratings) -> Tensor | float:
        rate = next(self._rates)
        if not masked.nnz:
            return 0.0
        for group in self._adam.param_groups:
            group["lr"] = rate
        for grad in self._grads:
            grad.zero_()
        loss = self._model.add_gradients(shown, masked, *self._grads)
        self._adam.step()
        return loss
