"""A conditional RBM with a softmax unit for each column, whose levels share their weights.

The weights of column i at level s are score[s] * W[i] + G[s] + U[i]. Hidden units are ±1.
"""

import torch
from torch import Generator, Tensor, nn

from shallow_ext._core.tensors import add_rows
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.levels import Levels
from shallow_ext.recommender.masked import add_row_sums_gradient, row_sums
from shallow_ext.reference.rbm import pair_logits


def _input_scale(rows: Ratings) -> Tensor:
    """Keeps the hidden units' input about as large for a long row as for a short one."""
    return (rows.counts()[:, None] + 3).float().rsqrt()


def level_counts(rows: Ratings, levels: int) -> Tensor:
    slots = rows.users().mul_(levels).add_(rows.values)
    return slots.bincount(minlength=len(rows) * levels).view(-1, levels).float()


class StarRBM(nn.Module):
    """Its rows hold the numbers of levels."""

    masked_share, rate = 0.4, 0.02

    W: Tensor
    U: Tensor
    G: Tensor
    a: Tensor
    b: Tensor  # each column's own, beside `shared_b`
    shared_b: Tensor
    scores: Tensor

    def __init__(self, columns: int, hidden: int, levels: int) -> None:
        super().__init__()
        for name, shape in [
            ("W", (columns, hidden)),
            ("U", (columns, hidden)),
            ("G", (levels, hidden)),
            ("a", (hidden,)),
            ("b", (columns, levels)),
            ("shared_b", (levels,)),
            ("scores", (levels,)),
        ]:
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    def start(self, levels: Levels, generator: Generator) -> None:
        self.scores.copy_(levels.scores)
        self.shared_b.copy_(levels.shares.log())
        for weight in (self.W, self.G):
            weight.normal_(std=0.05, generator=generator)

    def decays(self) -> list[tuple[Tensor, float]]:
        return [
            (self.W, 20),
            (self.U, 2),
            (self.G, 20),
            (self.a, 0),
            (self.b, 20),
            (self.shared_b, 0),
        ]

    def _scored(self, rows: Ratings) -> Ratings:
        return rows.with_values(self.scores.index_select(0, rows.values.int()))

    def _hidden(self, scored: Ratings, counts: Tensor, scale: Tensor) -> Tensor:
        sums = row_sums(scored, self.W, self.U).addmm_(counts, self.G)
        return torch.addcmul(self.a, sums, scale).tanh_()

    def hidden(self, rows: Ratings) -> Tensor:
        return self._hidden(self._scored(rows), level_counts(rows, len(self.G)), _input_scale(rows))

    def log_chances(self, hidden: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Of each level, for pairs of a row of `hidden` and a column."""
        slopes = pair_logits(hidden, self.W, self.a.new_zeros(1).expand(len(self.W)), rows, columns)
        logits = torch.addmm(self.shared_b, hidden, self.G.t()).index_select(0, rows)
        return (
            logits.add_(self.b.index_select(0, columns)).addr_(slopes, self.scores).log_softmax(1)
        )

    def add_gradients(self, shown: Ratings, masked: Ratings, *grads: Tensor) -> Tensor:
        grad_W, grad_U, grad_G, grad_a, grad_b, grad_shared_b = grads
        scored, counts = self._scored(shown), level_counts(shown, len(self.G))
        scale = _input_scale(shown)
        hidden = self._hidden(scored, counts, scale)
        rows, columns, truth = masked.users(), masked.items.long(), masked.values.long()[:, None]
        log_chances = self.log_chances(hidden, rows, columns)
        loss = -log_chances.gather(1, truth).sum()

        misses = log_chances.exp_().scatter_add_(1, truth, loss.new_full(truth.shape, -1))
        by_row = add_rows(torch.zeros_like(counts), rows, misses)
        slopes = masked.with_values(misses @ self.scores)
        add_rows(grad_b, columns, misses)
        grad_shared_b += by_row.sum(0)
        add_row_sums_gradient(slopes, hidden, grad_W)

        grad = row_sums(slopes, self.W).addmm_(by_row, self.G).mul_(1 - hidden.square())
        grad_a += grad.sum(0)
        add_row_sums_gradient(scored, grad.mul_(scale), grad_W, grad_U)
        grad_G.addmm_(by_row.t(), hidden).addmm_(counts.t(), grad)
        return loss
