"""The rating scale, as the states of a softmax unit."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from shallow_ext.ratings import Ratings

MOST_LEVELS = 21  # 0 to 10 in halves


class Levels(nn.Module):
    edges: Tensor  # the least rating of each level but the first
    stars: Tensor  # each level's mean rating
    shares: Tensor
    scores: Tensor  # `stars`, standardised

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.zeros(count - 1, dtype=torch.float32))
        self.register_buffer("stars", torch.zeros(count, dtype=torch.float64))
        for name in ("shares", "scores"):
            self.register_buffer(name, torch.zeros(count, dtype=torch.float32))

    @classmethod
    def of(cls, ratings: Tensor, threshold: float) -> "Levels":
        """A level for each value or, of many, for each quantile. None straddles the threshold."""
        counted = pd.Series(ratings.numpy(), copy=False).value_counts().sort_index()
        values, counts = counted.index.to_numpy(), counted.to_numpy()
        starts = np.arange(len(values))
        if len(values) > MOST_LEVELS:
            quantiles = (counts.cumsum() - counts / 2) * (MOST_LEVELS - 1) // len(ratings)
            liked = values >= np.float32(threshold)
            starts = np.flatnonzero(np.diff(quantiles + liked, prepend=-1))
        totals = np.add.reduceat(counts, starts)
        stars = np.add.reduceat(counts * values.astype(np.float64), starts) / totals
        shares, self = totals / len(ratings), cls(len(starts))
        centred = stars - shares @ stars
        # A new rating between two levels goes to the nearer one on its side of the threshold.
        below, above = values[starts[1:] - 1], values[starts[1:]]
        middles = np.maximum(below / 2 + above / 2, np.nextafter(below, above))
        parts_likes = (below < np.float32(threshold)) & (np.float32(threshold) <= above)
        found = {
            "edges": np.where(parts_likes, threshold, middles),
            "stars": stars,
            "shares": shares,
            "scores": centred / (np.sqrt(shares @ centred**2) or 1),
        }
        self.load_state_dict({name: torch.from_numpy(array) for name, array in found.items()})
        return self

    def forward(self, stars: Ratings) -> Ratings:
        """With the number of its level for each rating."""
        levels = torch.bucketize(stars.values, self.edges, right=True, out_int32=True)
        return stars.with_values(levels.to(torch.uint8))
