"""Each user's best items among those that they have not seen."""

from collections.abc import Callable

import torch
from torch import Tensor

from shallow_ext._core.tensors import blocks
from shallow_ext.ratings import Ratings

_BLOCK = 2**22  # scores held at once

# Some users' rows -> their scores for the first items of a fixed order
Scorer = Callable[[Ratings], Tensor]


def places_in(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def top_items(
    rated: Ratings,
    n: int,
    order: Tensor,
    scorer: Scorer | None = None,
    depth: int = 0,
    barred: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each user's n best unrated items, with -1 where none is left, and their scores.

    The first `depth` items of `order` are ranked by `scorer`. Any further ones keep their order.
    `barred` is a mask of the items that nobody gets.
    """
    places, n = places_in(order), min(n, len(order))
    items = torch.empty(len(rated), n, dtype=torch.int64)
    scores = torch.empty(len(rated), n, dtype=torch.float32)
    needed = n + (int(rated.counts().max()) if len(rated) else 0)
    width = min(max(depth, needed), len(order)) if barred is None else len(order)
    for users in blocks(len(rated), width, _BLOCK):
        rows = rated[users]
        block = scorer(rows) if scorer else scores.new_empty(len(rows), 0)
        if width > depth:
            rest = -1e4 - torch.arange(depth, width, dtype=torch.float32)
            block = torch.cat([block, rest.expand(len(rows), -1)], 1)
        owners, seen = rows.users(), places.index_select(0, rows.items)
        if width < len(order):
            owners, seen = owners[seen < width], seen[seen < width]
        block[owners, seen] = -torch.inf
        if barred is not None:
            block.masked_fill_(barred[order], -torch.inf)
        best = block.topk(n)
        items[users] = order[best.indices].masked_fill_(best.values.isneginf(), -1)
        scores[users] = best.values
    return items, scores
