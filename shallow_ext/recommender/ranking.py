"""What should we show this user? An RBM over all items, with liked as 1 and all else as 0."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from shallow_ext._core.tensors import blocks
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings, item_totals
from shallow_ext.recommender.table import weight_decay_for
from shallow_ext.training import Recipe, train_rbm

# Such an RBM costs users × items, so it has units only for the most liked items. The rest, which
# seldom belong in a top ten, follow those in order of popularity.
MOST_MODELLED = 10_000
_POPULARITY_BOOST = 1.3  # on the visible biases
_BLOCK = 2**22  # scores held at once

# Some users' rows -> their scores for the first items of a fixed order
Scorer = Callable[[Ratings], Tensor]


def top_items(
    rated: Ratings, n: int, order: Tensor, scorer: Scorer | None = None, depth: int = 0
) -> tuple[Tensor, Tensor]:
    """Each user's n best unrated items, with -1 where none is left, and their scores.

    The first `depth` items of `order` are ranked by `scorer`. Any further ones keep their order.
    """
    places = order.argsort()
    n = min(n, len(order))
    items = torch.empty(len(rated), n, dtype=torch.int64)
    scores = torch.empty(len(rated), n, dtype=torch.float32)
    widest = min(max(depth, n + int(rated.counts().max())) if len(rated) else 1, len(order))
    for users in blocks(len(rated), widest, _BLOCK):
        rows = rated[users]
        width = min(max(depth, n + int(rows.counts().max())), len(order))
        block = (-1e4 - torch.arange(width, dtype=torch.float32)).repeat(len(rows), 1)
        if scorer:
            block[:, :depth] = scorer(rows)
        seen = places.index_select(0, rows.items)
        block[rows.users()[seen < width], seen[seen < width]] = -torch.inf
        best = block.topk(n)
        items[users] = order[best.indices].masked_fill(best.values.isneginf(), -1)
        scores[users] = best.values
    return items, scores


def modelled_count(liked: Ratings) -> int:
    often = int((item_totals(liked)[0] >= 5).sum())
    return min(max(often, 1000), MOST_MODELLED, liked.shape[1])


class Ranking(nn.Module):
    """Only `rbm` moves to a GPU."""

    order: Tensor  # the items from most liked to least; the RBM's units are the first of them
    prior: Tensor  # the logits of those for a user who is known to like nothing
    usual_likes: Tensor  # the median user's count of likes

    def __init__(self, items: int, modelled: int, hidden: int) -> None:
        super().__init__()
        with torch.random.fork_rng([]):  # leaves the caller's generator alone
            self.rbm = RBM(modelled, hidden, missing_as=0.0, dtype=torch.float32)
        self.register_buffer("order", torch.arange(items))
        self.register_buffer("prior", torch.zeros(modelled, dtype=torch.float32))
        self.register_buffer("usual_likes", torch.tensor(1))

    def fit(self, liked: Ratings, epochs: int | None, **options: Any) -> None:
        """`options` go to the trainer."""
        likes, self.order = item_totals(liked)[0].sort(descending=True, stable=True)
        self.prior.copy_(((likes[: self.rbm.nv] + 0.5) / (len(liked) + 1)).logit())
        units = self._units(liked)
        units = units[units.counts() >= 2]  # one like says nothing about what goes with what
        if units.nnz == 0:
            self.rbm.W.data.zero_()
            self.rbm.b.data.copy_(self.prior)
            return
        self.usual_likes = units.counts().median()
        self.rbm.W.data *= 3  # with so few steps, a stronger start pays
        batches = math.ceil(len(units) / 100)
        epochs = epochs or min(max(math.ceil(300 / batches), 10), math.ceil(15_000 / batches))
        recipe = Recipe(
            epochs, rate=0.08, anneal=True, weight_decay=weight_decay_for(units), implicit=True
        )
        train_rbm(self.rbm, units, recipe, **options)

    def _units(self, liked: Ratings) -> Ratings:
        """The likes of modelled items, numbered as the RBM's units."""
        units = self.order.argsort().int().index_select(0, liked.items)
        keep = (units < self.rbm.nv) & (liked.values > 0)
        users = liked.where(keep).users().int()
        return Ratings._compressed(users, units[keep], liked.values[keep], len(liked), self.rbm.nv)

    @torch.no_grad()
    def _scores(self, liked: Ratings) -> Tensor:
        units = self._units(liked)
        # A few likes would barely stir the hidden units, so they count as a usual user's would.
        input_scale = (self.usual_likes.float() / units.counts()).clamp_min(1)
        hidden = self.rbm(units.with_values(input_scale[units.users()]).to(self.rbm.W.device))
        scores = torch.addmm(self.rbm.b, hidden, self.rbm.W, beta=_POPULARITY_BOOST).cpu()
        scores[units.counts() == 0] = self.prior
        return scores

    def chances(self, liked: Ratings, rows: Tensor, items: Tensor) -> Tensor:
        """The scores of pairs of a row, in rising order, and an item, which is -1 if unknown."""
        units = self.order.argsort()[items].masked_fill(items < 0, self.rbm.nv)
        chances = torch.zeros(len(rows), dtype=torch.float32)
        for block in blocks(len(liked), self.rbm.nv, _BLOCK):
            span = slice(
                *torch.searchsorted(rows, torch.tensor([block.start, block.stop])).tolist()
            )
            scores = nn.functional.pad(self._scores(liked[block]).sigmoid(), (0, 1))
            chances[span] = scores[rows[span] - block.start, units[span].clamp_max(self.rbm.nv)]
        return chances

    def forward(self, liked: Ratings, n: int) -> tuple[Tensor, Tensor]:
        """`top_items`, with scores from 0 to 1."""
        items, logits = top_items(liked, n, self.order, self._scores, self.rbm.nv)
        return items, logits.sigmoid()
