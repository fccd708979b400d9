"""How will this user rate this item, if they try it? A distribution over the scale's levels.

One RBM has users as its rows, and one has items. A blend weighs them, and plain user and item
effects, which do better where ratings are few.
"""

import copy
from collections.abc import Iterator

import torch
from torch import Generator, Tensor, nn

from shallow_ext._core.tensors import blocks
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.blend import fitted_blend
from shallow_ext.recommender.levels import Levels
from shallow_ext.recommender.masked import Learner
from shallow_ext.recommender.star_rbm import StarRBM, level_counts
from shallow_ext.recommender.table import first_columns, rows_of, transposed
from shallow_ext.reference.rbm import sum_rated

_SHRINK = 3  # an effect is a mean as if over this many more ratings, all average
_SHARE_SHRINK = 10  # the same for the share of each level
_USUAL_COUNT = 30
_BLOCK = 2**22  # of the predictors held at once
# Where the blends start, and stay if there are few ratings. For each side: its RBM, that times
# either side's log count, its shares, effect and log count. Then the score and its square.
_USUAL_BLENDS = (
    (0, 0, 0, 0.7, 0.6, 0, 0, 0, 0, 0.35, 0.85, 0, -0.1, -0.1),  # neither RBM has weights
    (0, 0, 0, 0.5, 0, 0, 0.7, 0, 0, 0, 0.3, 0, -0.1, 0),  # only the items' has
    (0.6, 0, 0, 0.3, 0.2, 0, 0, 0, 0, 0.15, 0.3, 0, -0.05, 0),  # only the users' has
    (0.4, -0.1, 0, 0.25, 0, 0, 0.5, 0.1, -0.05, 0, 0.1, 0, -0.05, 0),
)


def _batches(ratings: Ratings) -> int:
    """Each moves all the weights, so it should have a few ratings for every column."""
    rows, columns = ratings.shape
    least = min(ratings.nnz // 2000 + 1, 6, rows)
    return max(least, min(rows // 64, ratings.nnz // max(4 * columns, 50_000)))


class Side(nn.Module):
    """The users, or the items: an RBM with them as its rows, and what is known of each.

    The buffers end in one more row, for one who is unknown.
    """

    hidden: Tensor
    counts: Tensor  # of each level
    effects: Tensor  # on the standardised rating

    def __init__(self, rows: int, columns: int, hidden: int, levels: int) -> None:
        super().__init__()
        self.rbm = StarRBM(columns, hidden, levels)
        for name, shape in [("hidden", (hidden,)), ("counts", (levels,)), ("effects", ())]:
            self.register_buffer(name, torch.zeros(rows + 1, *shape, dtype=torch.float32))

    def read(self, places: Tensor, rows: Ratings) -> None:
        rbm = self.rbm
        for block in blocks(len(rows), rows.nnz // max(len(rows), 1) + len(rbm.a), _BLOCK):
            known = first_columns(rows[block], len(rbm.W)).to(rbm.W.device)
            self.hidden[places[block]] = rbm.hidden(known).cpu()
            self.counts[places[block]] = level_counts(rows[block], len(rbm.G))
        self.hidden[-1] = rbm.a.tanh()

    def set_effects(self, places: Tensor, rows: Ratings, other: "Side", scores: Tensor) -> None:
        explained = sum_rated(rows, other.effects[:, None], None)[:, 0]
        self.effects[places] = (self.counts[places] @ scores - explained) / (
            rows.counts() + _SHRINK
        )

    def grown(self, rows: int) -> "Side":
        """A copy with that many rows, the new ones unknown. It shares the RBM."""
        shared = {id(part): part for part in (self.rbm, *self.buffers(recurse=False))}
        twin = copy.deepcopy(self, shared)
        places = torch.arange(rows + 1).clamp_max(len(self.effects) - 1)
        for name, tensor in self.named_buffers(recurse=False):
            setattr(twin, name, tensor[places])
        return twin

    def has_weights(self, columns: Tensor) -> Tensor:
        return (columns >= 0) & (columns < len(self.rbm.W))

    def predictors(self, rows: Tensor, columns: Tensor, levels: Levels) -> tuple[Tensor, ...]:
        """The RBM's, the row's shares of the levels, its effect, and its log count."""
        distinct, places = rows.unique(return_inverse=True)
        known, device = self.has_weights(columns), self.rbm.W.device
        pairs = (t.to(device) for t in (self.hidden[distinct], places, columns * known))
        lift = (self.rbm.log_chances(*pairs).cpu() - levels.shares.log()) * known[:, None]
        counts = self.counts[rows]
        shares = (counts / (_SHARE_SHRINK * levels.shares)).log1p()
        size = ((counts.sum(1, keepdim=True) + 1) / _USUAL_COUNT).log()
        return lift, shares, self.effects[rows, None] * levels.scores, size


class Stars(nn.Module):
    """It trains on any device, and then answers from the CPU, by looking up hidden units."""

    blends: Tensor  # by whether the RBMs have weights for the item, and for the user

    def __init__(self, levels: Levels, users: Side, items: Side) -> None:
        super().__init__()
        self.levels, self.users, self.items = levels, users, items
        self.register_buffer(
            "blends", torch.tensor(_USUAL_BLENDS, dtype=torch.float32).view(2, 2, -1)
        )

    @classmethod
    def sized(cls, stars: Ratings, threshold: float, hidden: int) -> "Stars":
        levels, (users, items) = Levels.of(stars.values, threshold), stars.shape
        sizes = hidden, len(levels.stars)
        return cls(levels, Side(users, items, *sizes), Side(items, users, *sizes))

    @classmethod
    def holding(cls, state: dict[str, Tensor], users: int, items: int) -> "Stars":
        levels, hidden = state["users.rbm.G"].shape
        self = cls(
            Levels(levels),
            Side(users, len(state["users.rbm.W"]), hidden, levels),
            Side(items, len(state["items.rbm.W"]), hidden, levels),
        )
        self.load_state_dict(state)
        return self

    def fit(
        self, stars: Ratings, epochs: int, generator: Generator, device: torch.device
    ) -> Iterator[float]:
        """Yields each epoch's loss."""
        ratings, learners = self.levels(stars), []
        # The blend must see ratings that its inputs have not. The last epochs then take those in.
        share = min(0.05, 50_000 / ratings.nnz)
        held = torch.rand(ratings.nnz, generator=generator, dtype=torch.float32) < share
        validation, known = ratings.where(held), ratings.where(~held)
        tables = known, transposed(known)
        del held, known
        for side, rows in zip((self.users, self.items), tables, strict=True):
            side.rbm.start(self.levels, generator)
            learners.append(Learner(side.rbm.to(device), _batches(rows), epochs, generator))
        for epoch in range(1, epochs + 1):
            loss = sum(map(Learner.epoch, learners, tables)) / 2
            if epoch == epochs - epochs // 3:
                self._read_all(*tables)
                self._fit_blends(validation)
                tables = ratings, transposed(ratings)
            yield loss
        self.cpu()._read_all(*tables)

    def _read_all(self, by_user: Ratings, by_item: Ratings) -> None:
        self._read(torch.arange(len(by_user)), by_user, torch.arange(len(by_item)), by_item)

    def _read(self, users: Tensor, by_user: Ratings, items: Tensor, by_item: Ratings) -> None:
        self.users.read(users, by_user)
        self.items.read(items, by_item)
        for _ in range(5):
            self.items.set_effects(items, by_item, self.users, self.levels.scores)
            self.users.set_effects(users, by_user, self.items, self.levels.scores)

    def updated(self, stars: Ratings, users: Tensor, items: Tensor) -> "Stars":
        """A copy that has read these users' and items' ratings again, with the same weights."""
        twin = Stars(self.levels, self.users.grown(len(stars)), self.items.grown(stars.shape[1]))
        twin.blends = self.blends
        touched = torch.zeros(stars.shape[1], dtype=torch.bool).index_fill_(0, items, True)
        by_item = transposed(stars.where(touched.index_select(0, stars.items)))[items]
        twin._read(users, self.levels(rows_of(stars, users)), items, self.levels(by_item))
        return twin

    def _predictors(self, users: Tensor, items: Tensor) -> Tensor:
        """(pairs, levels, weights of the blend)"""
        scores, columns = self.levels.scores, []
        sides = (
            self.users.predictors(users, items, self.levels),
            self.items.predictors(items, users, self.levels),
        )
        for lift, shares, effect, size in sides:
            columns += [lift, *(lift * side[-1] for side in sides), shares, effect, size * scores]
        return torch.stack(torch.broadcast_tensors(*columns, scores, scores.square()), 2)

    def _fit_blends(self, validation: Ratings) -> None:
        predictors = self._predictors(validation.users(), validation.items.long())
        prior, truth = self.levels.shares.log(), validation.values.long()
        for has_item in (0, 1):
            for has_user in (0, 1):
                usable, blend = (
                    torch.ones(predictors.shape[2]).float(),
                    self.blends[has_item, has_user],
                )
                usable[:3], usable[6:9] = has_item, has_user  # what the two RBMs add
                blend.copy_(fitted_blend(predictors * usable, prior, truth, blend))

    def forward(self, users: Tensor, items: Tensor, outcomes: Tensor) -> Tensor:
        """The expected `outcomes`, a row for each level, for pairs in which -1 is unknown."""
        found = outcomes.new_empty(len(users), *outcomes.shape[1:])
        for block in blocks(len(users), self.blends.shape[2] * len(outcomes), _BLOCK):
            pair = users[block], items[block]
            blends = self.blends[
                self.users.has_weights(pair[1]).long(), self.items.has_weights(pair[0]).long()
            ]
            logits = (self._predictors(*pair) * blends[:, None]).sum(2) + self.levels.shares.log()
            found[block] = logits.double().softmax(1) @ outcomes
        return found
