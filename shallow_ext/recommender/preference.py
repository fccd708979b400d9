"""Will this user like this item, if they try it?

A conditional RBM over the rated items knows tastes, but has no word for "this user is generous" and
sees only liked or not. A logistic regression joins its logit to user and item effects that do.
"""

import math
from typing import Any

import torch
from torch import Generator, Tensor, nn

from shallow_ext.layers.likelihood import visible_logits
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings, item_totals
from shallow_ext.recommender.table import Table, weight_decay_for
from shallow_ext.training import Recipe, train_rbm

_SHRINK = 3  # an effect is a mean as if over this many more ratings, all average
# Where the blend starts, and stays if there are few ratings: the weights of the user and item
# effects on stars, the same on liked, the log count, the RBM's logit, 1, and the overall logit.
_USUAL_BLEND = (0.7, 2.0, 1.5, -0.7, 0.1, 0.4, 0.0, 1.2)


def _effects(owners: Tensor, residuals: Tensor, counts: Tensor) -> Tensor:
    return owners.bincount(residuals, len(counts)).float() / (counts + _SHRINK)


class Preference(nn.Module):
    """Only `rbm` moves to a GPU. Per-item buffers end in one more entry, for an unknown item."""

    item_effects: Tensor
    log_counts: Tensor
    scales: Tensor
    overall_logit: Tensor
    blend: Tensor

    def __init__(self, items: int, hidden: int) -> None:
        super().__init__()
        single: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
        with torch.random.fork_rng([]):  # leaves the caller's generator alone
            self.rbm = RBM(items, hidden, missing_as=0.0, conditional=True, **single)
        for name, shape in [
            ("item_effects", (2, items + 1)),
            ("log_counts", (items + 1,)),
            ("scales", (2, 2)),
            ("overall_logit", ()),
            ("blend", (len(_USUAL_BLEND),)),
        ]:
            self.register_buffer(name, torch.zeros(shape, **single))

    def fit(self, table: Table, epochs: int | None, generator: Generator, **options: Any) -> None:
        """`options` go to the trainer."""
        stars, users = table.stars, len(table.stars)
        epochs = epochs or min(max(math.ceil(500 / math.ceil(users / 100)), 10), 50)
        last = epochs // 5
        recipe = Recipe(epochs - last, rate=0.1, anneal=True, weight_decay=weight_decay_for(stars))
        # The blend must see ratings that its inputs have not. The last epochs then take those in.
        held = torch.rand(stars.nnz, generator=generator, dtype=torch.float32) < min(
            0.1, 200_000 / stars.nnz
        )
        held[0] = False
        known, unseen = stars.where(~held), stars.where(held)
        self._fit_parts(table, known, recipe, **options)
        features = self._features(table, known, unseen.users(), unseen.items.long())
        self.blend.copy_(_logistic_regression(features, table.liked(unseen).values))
        del known
        again = (
            Recipe(
                last,
                rate=0.03,
                anneal=True,
                weight_decay=recipe.weight_decay,
                biases_from_data=False,
            )
            if last
            else None
        )
        self._fit_parts(table, stars, again, **options)

    def _fit_parts(
        self, table: Table, stars: Ratings, recipe: Recipe | None, **options: Any
    ) -> None:
        liked = table.liked(stars)
        self.overall_logit.copy_(((liked.values.sum() + 1) / (stars.nnz + 2)).logit(1e-6))
        if liked.values.all():  # nothing for an RBM to learn, so its logit adds nothing
            self.rbm.b.fill_(self.overall_logit.item())
        elif recipe:
            train_rbm(self.rbm, liked, recipe, **options)
        users, counts = stars.users().int(), item_totals(stars)[1].float()
        for kind, values in enumerate((stars.values, liked.values)):
            spread, mean = torch.std_mean(values, correction=0)
            self.scales[kind] = torch.stack([mean, spread.clamp_min(1e-3)])
            scores, user_effects = (
                (values - mean) / self.scales[kind, 1],
                values.new_zeros(len(stars)),
            )
            for _ in range(6):
                item_effects = _effects(
                    stars.items, scores - user_effects.index_select(0, users), counts
                )
                user_effects = _effects(
                    users, scores - item_effects.index_select(0, stars.items), stars.counts()
                )
            self.item_effects[kind, :-1] = item_effects
        self.log_counts[:-1], self.log_counts[-1] = counts.log1p(), 0
        self.log_counts -= (counts.log1p() * counts).sum() / stars.nnz

    def _features(self, table: Table, stars: Ratings, rows: Tensor, items: Tensor) -> Tensor:
        liked, users, columns = table.liked(stars), stars.users(), []
        for values, (mean, spread), item_effects in zip(
            (stars.values, liked.values), self.scales, self.item_effects, strict=True
        ):
            residuals = (values - mean) / spread - item_effects.index_select(0, stars.items)
            columns += [_effects(users, residuals, stars.counts())[rows], item_effects[items]]
        device = self.rbm.W.device
        hidden = self.rbm.sample_h(liked.to(device), generator=Generator(device))[0]
        logits = visible_logits(
            hidden, self.rbm.W, self.rbm.b, rows.to(device), items.to(device).clamp_min(0)
        )
        lift = (logits.cpu() - self.overall_logit).masked_fill(items < 0, 0)
        ones = torch.ones_like(lift)
        return torch.stack(
            [*columns, self.log_counts[items], lift, ones, ones * self.overall_logit], 1
        )

    def forward(self, table: Table, stars: Ratings, rows: Tensor, items: Tensor) -> Tensor:
        """P(liked) for pairs of a row of `stars` and an item, which is -1 if unknown."""
        return (self._features(table, stars, rows, items) @ self.blend).sigmoid()


def _logistic_regression(features: Tensor, liked: Tensor) -> Tensor:
    """With a Gaussian prior around the usual blend."""
    features, liked, usual = (
        features.double(),
        liked.double(),
        torch.tensor(_USUAL_BLEND, dtype=torch.float64),
    )
    weights, prior = usual.clone(), 5 * torch.eye(len(usual)).double()

    def loss(weights: Tensor) -> Tensor:
        fit = nn.functional.binary_cross_entropy_with_logits(
            features @ weights, liked, reduction="sum"
        )
        return fit + (weights - usual) @ prior @ (weights - usual) / 2

    for _ in range(10):  # Newton's method, which overshoots unless its steps are checked
        p = (features @ weights).sigmoid()
        slope = features.t() @ (p - liked) + prior @ (weights - usual)
        step = torch.linalg.solve((features.t() * (p * (1 - p))) @ features + prior, slope)
        weights = min((weights - share * step for share in (1, 0.25, 0.05)), key=loss)
    return weights
