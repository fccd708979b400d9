"""What should we show this user? The scores of an RBM that has read their likes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from shallow_ext.ratings import Ratings, offsets_of
from shallow_ext.recommender.top import places_in, top_items
from shallow_ext.reference.rbm import pair_logits

State = dict[str, Tensor]


def _migrated(old: State) -> State:
    """From formats 1 and 2: hidden units of 0 and 1, and a few likes scaled up to a usual count."""
    W, usual = old["rbm.W"].t().contiguous() / 2, int(old["usual_likes"])
    return {
        "order": old["order"],
        "W": W,
        "a": old["rbm.a"].flatten() / 2,
        "b": 1.3 * old["rbm.b"].flatten() + W.sum(1),
        "prior": old["prior"],
        "input_scales": usual / torch.arange(usual + 1, dtype=torch.float32).clamp_min(1),
    }


def _sums(weights: Tensor, units: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """For each user, the sum and the number of the rows of `weights` that their units have."""
    read = units < len(weights)
    offsets = offsets_of(read.long())[offsets]
    sums = embedding_bag(units[read], weights, offsets, mode="sum", include_last_offset=True)
    return sums, offsets.diff()


class Ranking(nn.Module):
    order: Tensor  # The RBM's units are the first of these items. Any others follow with score 0.
    places: Tensor  # of each item in `order`
    W: Tensor  # (units, hidden)
    a: Tensor
    b: Tensor
    lateral: Tensor  # among the first units, from row to column
    prior: Tensor  # the logits for a user who is known to like nothing
    input_scales: Tensor  # by the count of likes; the last serves all larger counts

    def __init__(self, state: State, device: torch.device | None = None) -> None:
        super().__init__()
        state = _migrated(state) if "rbm.W" in state else state
        state = {"lateral": state["b"].new_zeros(0, 0)} | state  # formats 1 to 3 have none
        for name in ("order", "W", "a", "b", "lateral", "prior", "input_scales"):
            self.register_buffer(name, state[name].to(device or state["W"].device))
        self.register_buffer("places", places_in(self.order), persistent=False)
        units, linked = len(self.b), min(len(self.lateral), len(self.b))
        shapes = self.W.shape, self.prior.shape, self.lateral.shape
        if shapes != ((units, len(self.a)), self.b.shape, (linked, linked)):
            raise ValueError("the ranking's weights do not fit together")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "places"):
            Ranking.__init__(self, self.state_dict())

    def grown(self, items: int) -> "Ranking":
        """With further items, which have no units. It shares the weights."""
        new = torch.arange(len(self.order), items, device=self.order.device)
        return Ranking(self.state_dict() | {"order": torch.cat([self.order, new])})

    def _read(self, liked: Ratings) -> tuple[Tensor, Tensor, Tensor]:
        """The hidden units, the lateral inputs, and which rows have no likes to go by."""
        liked = liked.to(self.W.device)
        units = self.places.index_select(0, liked.items)
        units.masked_fill_(~(liked.values > 0), len(self.W))
        sums, counts = _sums(self.W, units, liked.offsets)
        scale = self.input_scales[counts.clamp_max(len(self.input_scales) - 1), None]
        lateral = _sums(self.lateral, units, liked.offsets)[0] if len(self.lateral) else sums[:, :0]
        return torch.addcmul(self.a, sums, scale).tanh_(), lateral, counts == 0

    def _logits(self, liked: Ratings) -> Tensor:
        hidden, lateral, blank = self._read(liked)
        logits = torch.addmm(self.b, hidden, self.W.t())
        logits[:, : len(self.lateral)].add_(lateral)
        if blank.any():
            logits[blank] = self.prior
        return logits.cpu()

    def chances(self, liked: Ratings, rows: Tensor, items: Tensor) -> Tensor:
        """The scores of pairs of a row and an item, which is -1 if unknown."""
        (hidden, lateral, blank), rows = self._read(liked), rows.to(self.W.device)
        units = pad(self.places, (0, 1), value=len(self.W))[items]
        has_unit, units = units < len(self.W), units.clamp_max(len(self.W) - 1)
        logits = pair_logits(hidden, self.W, self.b, rows, units)
        linked = units < len(self.lateral)
        logits[linked] += lateral[rows[linked], units[linked]]
        return (torch.where(blank[rows], self.prior[units], logits).sigmoid() * has_unit).cpu()

    def forward(
        self, liked: Ratings, n: int, barred: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`top_items`, with scores from 0 to 1."""
        items, logits = top_items(liked, n, self.order.cpu(), self._logits, len(self.W), barred)
        return items, logits.sigmoid()

    def similar(self, item: int, n: int) -> tuple[Tensor, Tensor]:
        """The other items whose weights point most its way. None if it has no weights."""
        unit, lengths = self.places[item], self.W.norm(dim=1)
        others = (lengths > 0) & (unit < len(self.W) and lengths[unit] > 0)
        if not others.any():
            return self.order[:0].cpu(), self.b[:0].cpu()
        # The short weights of a rare item point where its few users happen to.
        padded = lengths.hypot(lengths[others].mean())
        scores, others[unit] = self.W @ self.W[unit] / (lengths[unit] * padded), False
        best = scores.masked_fill_(~others, -torch.inf).topk(min(n, int(others.sum())))
        return self.order[best.indices].cpu(), best.values.cpu()
