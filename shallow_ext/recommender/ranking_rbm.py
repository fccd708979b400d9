"""An RBM over the liked items, as it learns. Its hidden units are ±1."""

import math
from collections.abc import Iterator

import torch
from torch import Generator, Tensor, nn

from shallow_ext.ratings import Ratings
from shallow_ext.recommender.lateral import MOST_LINKED, lateral_weights
from shallow_ext.recommender.masked import Learner, add_row_sums_gradient, row_sums
from shallow_ext.recommender.ranking import Ranking


def _input_scale(counts: Tensor) -> Tensor:
    """Between a sum of the likes' weights and their mean."""
    return 0.75 * (counts + 3).float() ** -0.65


def _batches(likes: Ratings) -> int:
    """Larger batches spend less on moving all the weights, and more on the softmax."""
    users, items = likes.shape
    batches = math.ceil(users / max(100, math.sqrt(50 * items * users / likes.nnz)))
    return min(batches, max(users * items // 2**18, 50))  # with few items, a step's Python counts


class RankingRBM(nn.Module):
    """An item's odds of being a masked like are its share of a softmax, times their number.

    A step takes the softmax over the items that someone in the batch likes, which keeps the cost to
    the ratings. Each is weighted by how seldom it is there, so the sum is about that of all items.
    """

    masked_share, rate = 0.5, 0.02

    W: Tensor
    a: Tensor
    b: Tensor
    prior: Tensor
    log_presence: Tensor  # of an item in a batch

    def __init__(self, likes: Ratings, hidden: int) -> None:
        super().__init__()
        counts = likes.items.bincount(minlength=likes.shape[1]).float()
        self.register_buffer("prior", ((counts + 0.5) / (len(likes) + 1)).logit())
        self.register_buffer("W", counts.new_zeros(len(counts), hidden))
        self.register_buffer("a", counts.new_zeros(hidden))
        self.register_buffer("b", self.prior.clone())
        self.register_buffer("log_presence", torch.zeros_like(counts))
        self._usual_likes = 1

    def fit(self, likes: Ratings, epochs: int, generator: Generator) -> Iterator[float]:
        """Yields each epoch's loss."""
        if (alone := likes.counts() < 2).all():  # one like says nothing about what goes with what
            return
        likes = likes[~alone] if alone.any() else likes
        self._usual_likes = int(likes.counts().median())
        batches, counts = _batches(likes), likes.items.bincount(minlength=len(self.W)).float()
        self.log_presence.copy_((1 - (1 - 1 / batches) ** counts.clamp_min(1)).log())
        start = torch.randn(self.W.shape, generator=generator, dtype=torch.float32)
        self.W.copy_(start.mul_(0.03 * (counts > 0).float()[:, None]))
        del start
        learner = Learner(self, batches, epochs, generator)
        for _ in range(epochs):
            yield learner.epoch(likes)

    def ranking(self, likes: Ratings) -> Ranking:
        """It reads all of a user's likes, each as weak as it was on average in training."""
        shown, items, usual = 1 - self.masked_share, len(self.W), self._usual_likes
        counts = torch.arange(items + 1, dtype=torch.float32).clamp_min(1)
        # A few likes would barely stir the hidden units, so they count nearly as a usual user's.
        boost = (usual / counts).clamp_min(1) ** 0.75
        scales = boost * shown * _input_scale(shown * counts.clamp_min(usual))
        order = likes.items.bincount(minlength=items).argsort(descending=True, stable=True)
        state = {name: getattr(self, name)[order] for name in ("W", "b", "prior")}
        state["lateral"] = lateral_weights(likes, order[:MOST_LINKED])
        return Ranking(state | {"a": self.a, "order": order, "input_scales": scales})

    def decays(self) -> list[tuple[Tensor, float]]:
        return [(self.W, 5), (self.a, 0), (self.b, 0)]

    def add_gradients(self, shown: Ratings, masked: Ratings, *grads: Tensor) -> Tensor:
        grad_W, grad_a, grad_b = grads
        scale = _input_scale(shown.counts())[:, None]
        hidden = torch.addcmul(self.a, row_sums(shown, self.W), scale).tanh_()
        items, places = torch.cat([shown.items, masked.items]).long().unique(return_inverse=True)
        W, b = self.W.index_select(0, items), (self.b - self.log_presence)[items]
        logits = torch.addmm(b, hidden, W.t())
        logits[shown.users(), places[: shown.nnz]] = -1e4
        shares, truth = logits.softmax(1), (masked.users(), places[shown.nnz :])
        loss = -shares[truth].clamp_min(1e-30).log().sum()

        counts = masked.counts().float()
        weights = counts.clamp_min(1) ** -0.25  # so that a few keen users do not decide it all
        weights *= masked.nnz / (weights @ counts)
        misses = torch.add(shares, 1 / (counts[:, None] + 1), out=logits)
        torch.div(shares, misses, out=misses)  # odds / (1 + odds)
        misses[truth] -= 1
        misses.addcmul_(shares, misses.sum(1, keepdim=True), value=-1)  # back through the softmax
        grad_W.index_copy_(0, items, misses.t() @ (hidden * weights[:, None]))
        grad_b.index_copy_(0, items, weights @ misses)

        grad = (misses @ W).mul_((1 - hidden.square()) * weights[:, None])
        grad_a += grad.sum(0)
        add_row_sums_gradient(shown, grad.mul_(scale), grad_W)
        return loss
