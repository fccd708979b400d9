"""A DataFrame of ratings as compressed rows, with its ids and the meaning of its numbers."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import scipy.sparse
import torch
from torch import Tensor

from shallow_ext.ratings import Ratings
from shallow_ext.recommender.ids import Ids
from shallow_ext.recommender.meaning import Meaning, known_scale


def last_of_each(pairs: Tensor, stars: Tensor) -> Tensor:
    """Where each pair last stands with a rating or, if it never has one, where it last stands."""
    order = stars.isnan().logical_not().argsort(stable=True)
    return order[~pd.Index(pairs[order].numpy()).duplicated(keep="last")].sort().values


@dataclass
class Table:
    users: Ids
    items: Ids
    stars: Ratings  # its values are on the ratings' own scale
    threshold: float | None
    implicit: bool = False
    unrated: tuple[float, ...] = ()
    with_unrated: Ratings | None = None  # `stars` and, as NaN, what was seen but not rated
    first_range: tuple[float, float] | None = None  # of the ratings before any update

    @classmethod
    def of(cls, frame: pd.DataFrame, meaning: Meaning) -> "Table":
        stars = meaning.stars(frame)
        (users, rows), (items, columns) = Ids.numbering(frame["user"]), Ids.numbering(frame["item"])
        for role, ids in (("user", users), ("item", items)):
            if len(ids) == len(frame) >= 50:
                message = (
                    f"no {role} occurs twice, so there is little to learn; is that the column?"
                )
                warnings.warn(message, stacklevel=4)
        if meaning.implicit or stars.isnan().any():  # where a repeat is no mistake
            kept = last_of_each(rows.long() * len(items) + columns, stars)
            rows, columns, stars = rows[kept], columns[kept], stars[kept]
        seen = Ratings._compressed(rows, columns, stars, len(users), len(items))
        return cls.holding(users, items, seen, meaning)

    @classmethod
    def holding(cls, users: Ids, items: Ids, seen: Ratings, meaning: Meaning) -> "Table":
        rated = ~seen.values.isnan()
        stars, others = (seen, None) if rated.all() else (seen.where(rated), seen)
        return cls(
            users, items, stars, meaning.threshold, meaning.implicit, meaning.unrated, others
        )

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.threshold, self.implicit, self.unrated)

    @property
    def seen(self) -> Ratings:
        """What is never recommended back."""
        return self.stars if self.with_unrated is None else self.with_unrated

    @cached_property
    def _range(self) -> tuple[float, float]:
        low, high = self.first_range or self.stars.values.aminmax()
        return float(low), float(high)

    def new_stars(self, frame: pd.DataFrame, strict: bool) -> Tensor:
        """Of ratings beside the training ones. An unknown scale has bounds only if `strict`."""
        stars, (low, high) = self.meaning.stars(frame), self._range
        bounds = known_scale(low, high) or (strict and (2 * low - high, 2 * high - low))
        if (
            bounds
            and not self.implicit
            and (off := (stars < bounds[0]) | (stars > bounds[1])).any()
        ):
            row = int(torch.nonzero(off)[0])
            raise ValueError(
                f"the rating {stars[row]:g} of item {frame['item'].iloc[row]} is off the model's "
                f"scale, which runs from {low:g} to {high:g}"
            )
        return stars

    def pairs(self, frame: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """The numbers of each row's user and item, or -1."""
        users = self.users.find_or_warn(frame["user"], "user", "they count as average", 1)
        outcome = "they get the lowest score" if self.implicit else "they count as average"
        return users, self.items.find_or_warn(frame["item"], "item", outcome, 1)

    def updated(self, frame: pd.DataFrame) -> tuple["Table", Tensor, Tensor]:
        """A copy with these ratings too, and the numbers of their distinct users and items."""
        stars = self.new_stars(frame, strict=True)
        (users, rows), (items, columns) = (
            self.users.extended(frame["user"]),
            self.items.extended(frame["item"]),
        )
        (touched, rows), seen = rows.unique(return_inverse=True), self.seen
        own = rows_of(seen, touched.where(touched < len(seen), -1))
        own = with_entries(own, rows, columns, stars, len(items))
        both = Ratings._trusted(
            torch.cat([seen.offsets, own.offsets[1:] + seen.nnz]),
            torch.cat([seen.items, own.items]),
            torch.cat([seen.values, own.values]),
            len(items),
        )
        latest = torch.arange(len(users)).index_copy_(
            0, touched, len(seen) + torch.arange(len(own))
        )
        table = self.holding(users, items, both[latest], self.meaning)
        return replace(table, first_range=self._range), touched, columns.unique()

    def liked(self, stars: Ratings) -> Ratings:
        return stars.with_values(self.meaning.liked(stars.values).float())


def rows_of(ratings: Ratings, users: Tensor) -> Ratings:
    """A user of -1 gets an empty row."""
    if len(users) == 1 and (user := int(users)) >= 0:
        return ratings[user : user + 1]
    rows = ratings[users.clamp_min(0)]
    return rows if (users >= 0).all() else rows.where((users >= 0)[rows.users()])


def with_entries(
    ratings: Ratings, rows: Tensor, items: Tensor, stars: Tensor, columns: int
) -> Ratings:
    """With these too, which replace any in the same places."""
    rows, items = torch.cat([ratings.users(), rows]), torch.cat([ratings.items, items.int()])
    stars = torch.cat([ratings.values, stars])
    kept = last_of_each(rows * columns + items, stars)
    return Ratings._compressed(rows[kept], items[kept], stars[kept], len(ratings), columns)


def as_scipy(ratings: Ratings) -> scipy.sparse.csr_matrix:
    arrays = (tensor.numpy() for tensor in (ratings.values, ratings.items, ratings.offsets))
    return scipy.sparse.csr_matrix(tuple(arrays), ratings.shape)


def transposed(ratings: Ratings) -> Ratings:
    by_item = as_scipy(ratings).tocsc()
    offsets, users, values = map(torch.from_numpy, (by_item.indptr, by_item.indices, by_item.data))
    return Ratings._trusted(offsets.long(), users.int(), values, len(ratings))


def first_columns(ratings: Ratings, columns: int) -> Ratings:
    if ratings.shape[1] > columns:
        ratings = ratings.where(ratings.items < columns)
    return Ratings._trusted(ratings.offsets, ratings.items, ratings.values, columns)
