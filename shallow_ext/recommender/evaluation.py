"""Scores on held-out ratings, and the baselines to hold them against."""

import warnings

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from shallow_ext import identity
from shallow_ext.ratings import Ratings, item_totals, smoothed_means
from shallow_ext.recommender.table import Table, last_of_each, rows_of
from shallow_ext.recommender.top import top_items

Scores = dict[str, float]
TOP = 10
_REMARKS = {
    "repeated": "repeat a user and item, and are left out",
    "unrated": "are marked as not rated, and are left out",
    "also_in_training": "are also in training, and are left out",
    "with_unknown_user": "have a user who is not in the model",
    "with_unknown_item": "have an item that is not in the model",
}


def auc(liked: Tensor, scores: Tensor) -> float:
    """The chance that a liked rating scores above one that is not. NaN if either kind is absent."""
    return float(roc_auc_score(liked, scores)) if 0 < liked.sum() < len(liked) else np.nan


def _kept_apart(numbers: Tensor, ids: pd.Series) -> Tensor:
    """From 0 on, with a number of its own for each unknown id."""
    own = -1 - torch.from_numpy(identity.factorize(ids)[0])
    return torch.from_numpy(pd.factorize(numbers.where(numbers >= 0, own).numpy())[0])


class HeldOut:
    """Test ratings beside a training table. Users and items that it lacks are numbered -1.

    `counts` says how many rows are scored, and how many are left out or unknown.
    """

    def __init__(self, table: Table, frame: pd.DataFrame, k: int = TOP) -> None:
        if frame.empty:
            raise ValueError("the frame holds no ratings")
        stars, width = table.new_stars(frame, strict=False), len(table.items) + 1
        users, items = table.users.find(frame["user"]), table.items.find(frame["item"])
        people = _kept_apart(users, frame["user"])
        rows = last_of_each(people * len(frame) + _kept_apart(items, frame["item"]), stars)
        unrated = stars[rows].isnan()
        trained = pd.Index((users * width + items)[rows].numpy()).isin(
            (table.seen.users() * width + table.seen.items).numpy()
        )
        kept = rows[~(unrated | torch.from_numpy(trained))]
        self.table, self.frame, self.k = table, frame.iloc[kept.numpy()], k
        self.stars = stars[kept].double()
        self.users, self.items = users[kept], items[kept]
        self.counts = {
            "scored": len(kept),
            "repeated": len(frame) - len(rows),
            "unrated": int(unrated.sum()),
            "also_in_training": len(rows) - len(kept) - int(unrated.sum()),
            "with_unknown_user": int((self.users < 0).sum()),
            "with_unknown_item": int((self.items < 0).sum()),
        }
        if not len(kept):
            raise ValueError(f"no test rating is left to score: {self.remarks()}")
        self.liked = table.meaning.liked(stars[kept]).double()
        self.people = people[kept].unique(return_inverse=True)[1]
        self._likes = self.people.bincount(self.liked)
        numbers = torch.empty(len(self._likes), dtype=torch.int64).scatter_(
            0, self.people, self.users
        )
        self.training_rows: Ratings = table.liked(rows_of(table.seen, numbers))
        if self.remarks():
            warnings.warn(f"of the test ratings, {self.remarks()}", stacklevel=4)

    def remarks(self) -> str:
        return "; ".join(
            f"{self.counts[name]:,} {remark}"
            for name, remark in _REMARKS.items()
            if self.counts[name]
        )

    def rating_scores(self, chances: Tensor) -> Scores:
        """For P(liked) of each test rating."""
        misses = (chances.double() - self.liked).abs()
        return {
            "auc": auc(self.liked, chances),
            "log_loss": -(1 - misses).log().mean().item(),
            "error": self.error(chances),
            "misclassified": ((chances >= 0.5) != self.liked).double().mean().item(),
        }

    def star_scores(self, ratings: Tensor | None) -> Scores:
        return {
            "rmse": np.nan
            if ratings is None
            else (ratings - self.stars).square().mean().sqrt().item()
        }

    def error(self, chances: Tensor) -> float:
        """The textbook's test error: each user's mean |v - liked|, averaged over users."""
        misses = (chances.double() - self.liked).abs()
        return (self.people.bincount(misses) / self.people.bincount()).mean().item()

    def ranking_scores(self, top: Tensor) -> Scores:
        """For the top items of each of `training_rows`, over the users who like a test item."""
        width, wanted = len(self.table.items) + 1, (self.liked > 0) & (self.items >= 0)
        pairs = torch.arange(len(top))[:, None] * width + top
        hits = torch.isin(pairs, (self.people * width + self.items)[wanted])[
            self._likes > 0
        ].double()
        likes = self._likes[self._likes > 0]
        gains = 1 / torch.arange(2, min(self.k, width + len(self.liked)) + 2).double().log2()
        ideal = gains.cumsum(0)[likes.long().clamp_max(self.k) - 1]
        return {
            f"precision@{self.k}": (hits.sum(1) / self.k).mean().item(),
            f"recall@{self.k}": (hits.sum(1) / likes).mean().item(),
            f"ndcg@{self.k}": (hits @ gains[: top.shape[1]] / ideal).mean().item(),
        }

    def score_table(self, ours: Scores) -> pd.DataFrame:
        """Beside the baselines, and with `counts` as its `attrs`."""
        scores = score_table({"rbm": ours, **self._baselines()})
        scores.attrs.update(self.counts.items())
        return scores

    def _baselines(self) -> dict[str, Scores]:
        totals = item_totals(self.table.liked(self.table.stars))
        popularity, counts = torch.nn.functional.pad(totals, (0, 1))  # the last is an unknown item
        means = smoothed_means(popularity, counts)

        def ranked_by(scores: Tensor) -> Scores:
            order = scores[:-1].argsort(descending=True, stable=True)
            return self.ranking_scores(top_items(self.training_rows, self.k, order)[0])

        if self.table.implicit:
            return {"popularity": ranked_by(popularity)}
        always = self.rating_scores(torch.ones_like(self.liked))
        stars = torch.nn.functional.pad(item_totals(self.table.stars)[0], (0, 1))
        stars = smoothed_means(stars, counts, stars.sum() / counts.sum())
        return {
            "item mean": self.star_scores(stars[self.items])
            | self.rating_scores(means[self.items])
            | ranked_by(means),
            "popularity": {"auc": auc(self.liked, popularity[self.items])} | ranked_by(popularity),
            "always liked": always | {"log_loss": np.nan},
        }


def score_table(scores: dict[str, Scores]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(scores, orient="index").loc[list(scores)].rename_axis("model")
