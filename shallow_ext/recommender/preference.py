"""P(liked), as the models of formats 1 and 2 answer it. Their pickles name this module.

A logistic regression joins a conditional RBM's logit to user and item effects.
"""

from typing import Any

import torch
from torch import Generator, Tensor, nn

from shallow_ext.layers.likelihood import visible_logits
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.table import Table, first_columns

_SHRINK = 3  # an effect is a mean as if over this many more ratings, all average


class Preference(nn.Module):
    """Only `rbm` moves to a GPU. Per-item buffers end in one more entry, for an unknown item."""

    item_effects: Tensor
    log_counts: Tensor
    scales: Tensor
    overall_logit: Tensor
    blend: Tensor

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        hidden, items = state["rbm.W"].shape
        single: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}
        with torch.random.fork_rng([]):  # leaves the caller's generator alone
            self.rbm = RBM(items, hidden, missing_as=0.0, conditional=True, **single)
        for name, shape in [
            ("item_effects", (2, items + 1)),
            ("log_counts", (items + 1,)),
            ("scales", (2, 2)),
            ("overall_logit", ()),
            ("blend", (8,)),
        ]:
            self.register_buffer(name, torch.zeros(shape, **single))
        self.load_state_dict(state)

    def forward(self, table: Table, stars: Ratings, rows: Tensor, items: Tensor) -> Tensor:
        """For pairs of a row of `stars` and an item, which is -1 if unknown."""
        stars, items = first_columns(stars, self.rbm.nv), items.where(items < self.rbm.nv, -1)
        liked, users, columns = table.liked(stars), stars.users(), []
        for values, (mean, spread), item_effects in zip(
            (stars.values, liked.values), self.scales, self.item_effects, strict=True
        ):
            residuals = (values - mean) / spread - item_effects.index_select(0, stars.items)
            user_effects = users.bincount(residuals, len(stars)).float() / (
                stars.counts() + _SHRINK
            )
            columns += [user_effects[rows], item_effects[items]]
        device = self.rbm.W.device
        hidden = self.rbm.sample_h(liked.to(device), generator=Generator(device))[0]
        logits = visible_logits(
            hidden, self.rbm.W, self.rbm.b, rows.to(device), items.to(device).clamp_min(0)
        )
        lift = (logits.cpu() - self.overall_logit).masked_fill(items < 0, 0)
        ones = torch.ones_like(lift)
        columns += [self.log_counts[items], lift, ones, ones * self.overall_logit]
        return (torch.stack(columns, 1) @ self.blend).sigmoid()
