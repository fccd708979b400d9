"""A DataFrame of ratings as compressed rows, with its ids and the meaning of "liked"."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shallow_ext.ratings import Ratings
from shallow_ext.recommender.ids import Ids


def check_columns(frame: pd.DataFrame, *names: str) -> None:
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"the ratings are a {type(frame).__name__}, but must be a pandas DataFrame")
    for name in names:
        if list(frame.columns).count(name) != 1:
            raise ValueError(
                f"the frame has columns {list(frame.columns)}, but needs one each of {list(names)}"
            )
        if (missing := frame[name].isna()).any():
            raise ValueError(f"the {name} is missing in row {missing.idxmax()!r}")


def stars_of(column: pd.Series) -> Tensor:
    """Ratings on their own scale, as float32."""
    stars = pd.to_numeric(column, errors="coerce").to_numpy(np.float32, copy=True, na_value=np.nan)
    if not (finite := np.isfinite(stars)).all():
        row = int(finite.argmin())
        raise ValueError(
            f"the rating {column.iloc[row]!r} in row {column.index[row]!r} is not a number"
        )
    return torch.from_numpy(stars)


def fitted_threshold(stars: Tensor) -> float:
    """The least rating that is "liked", for the scales that can be recognised."""
    low, high = map(float, stars.aminmax())
    if low >= -1 and 0 < high <= 1:
        return 0.5
    for top in (5, 10):
        if low >= 0 and 0.8 * top <= high <= top:
            return 0.6 * top
    raise ValueError(
        f"the ratings run from {low:g} to {high:g}, which is not a scale up to 1, 5 or 10; say "
        "from which rating an item is liked with threshold= (--threshold)"
    )


@dataclass
class Table:
    users: Ids
    items: Ids
    stars: Ratings  # its values are on the ratings' own scale
    threshold: float

    @classmethod
    def of(cls, frame: pd.DataFrame, threshold: float | None) -> "Table":
        check_columns(frame, "user", "item", "rating")
        if frame.empty:
            raise ValueError("the frame holds no ratings")
        if threshold is not None and not math.isfinite(threshold):
            raise ValueError(f"threshold is {threshold}, but must be a finite number")
        stars = stars_of(frame["rating"])
        threshold = fitted_threshold(stars) if threshold is None else float(threshold)
        (users, rows), (items, columns) = Ids.numbering(frame["user"]), Ids.numbering(frame["item"])
        return cls(
            users,
            items,
            Ratings._compressed(rows, columns, stars, len(users), len(items)),
            threshold,
        )

    def liked(self, stars: Ratings) -> Ratings:
        return stars.with_values((stars.values >= self.threshold).float())

    def rows(self, users: Tensor) -> Ratings:
        """These users' stars. A user of -1 gets an empty row."""
        rows = self.stars[users.clamp_min(0)]
        return rows if (users >= 0).all() else rows.where((users >= 0)[rows.users()])


def weight_decay_for(ratings: Ratings) -> float:
    """Gradients are means over users, so the same prior on the weights is less decay for more."""
    return min(10 / len(ratings), 0.02)
