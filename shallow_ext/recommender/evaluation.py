"""Scores on held-out ratings, and the baselines to hold them against."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shallow_ext.ratings import Ratings, item_totals, smoothed_means
from shallow_ext.recommender.ranking import top_items
from shallow_ext.recommender.table import Table, check_columns, stars_of

Scores = dict[str, float]
TOP = 10


def auc(liked: Tensor, scores: Tensor) -> float:
    """The chance that a liked rating scores above one that is not. NaN if either kind is absent."""
    ranks, positive = pd.Series(scores.numpy()).rank().to_numpy(), liked.numpy() > 0
    likes, others = int(positive.sum()), int((~positive).sum())
    return (
        (ranks[positive].sum() - likes * (likes + 1) / 2) / (likes * others)
        if likes * others
        else np.nan
    )


class HeldOut:
    """Test ratings beside a training table. Users and items that it lacks are numbered -1."""

    def __init__(self, table: Table, frame: pd.DataFrame) -> None:
        check_columns(frame, "user", "item", "rating")
        if frame.empty:
            raise ValueError("the frame holds no ratings")
        frame = frame.drop_duplicates(["user", "item"], keep="last")
        self.table, self.frame = table, frame
        self.liked = (stars_of(frame["rating"]) >= table.threshold).double()
        self.users, self.items = table.users.find(frame["user"]), table.items.find(frame["item"])
        # Among the test's own users, so that unknown ones stay apart.
        self.people = torch.from_numpy(pd.factorize(frame["user"])[0])
        self._likes = self.people.bincount(self.liked)
        numbers = torch.empty(len(self._likes), dtype=torch.int64).scatter_(
            0, self.people, self.users
        )
        self.training_rows: Ratings = table.liked(table.rows(numbers))

    def rating_scores(self, chances: Tensor) -> Scores:
        """For P(liked) of each test rating."""
        misses = (chances.double() - self.liked).abs()
        return {
            "auc": auc(self.liked, chances),
            "log_loss": -(1 - misses).log().mean().item(),
            "error": self.error(chances),
            "misclassified": ((chances >= 0.5) != self.liked).double().mean().item(),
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
        gains = 1 / torch.arange(2, TOP + 2).double().log2()
        ideal = gains.cumsum(0)[likes.long().clamp_max(TOP) - 1]
        return {
            f"precision@{TOP}": (hits.sum(1) / TOP).mean().item(),
            f"recall@{TOP}": (hits.sum(1) / likes).mean().item(),
            f"ndcg@{TOP}": (hits @ gains[: top.shape[1]] / ideal).mean().item(),
        }

    def baselines(self) -> dict[str, Scores]:
        totals = item_totals(self.table.liked(self.table.stars))
        popularity, counts = torch.nn.functional.pad(totals, (0, 1))  # the last is an unknown item
        means = smoothed_means(popularity, counts)

        def ranked_by(scores: Tensor) -> Scores:
            order = scores[:-1].argsort(descending=True, stable=True)
            return self.ranking_scores(top_items(self.training_rows, TOP, order)[0])

        always = self.rating_scores(torch.ones_like(self.liked))
        return {
            "item mean": self.rating_scores(means[self.items]) | ranked_by(means),
            "popularity": {"auc": auc(self.liked, popularity[self.items])} | ranked_by(popularity),
            "always liked": always | {"log_loss": np.nan},
        }


def score_table(scores: dict[str, Scores]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(scores, orient="index").loc[list(scores)].rename_axis("model")
