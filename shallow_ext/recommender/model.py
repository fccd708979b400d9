"""The recommender that users call."""

import threading
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shallow_ext._core.ambient import isolated
from shallow_ext.files import storage
from shallow_ext.files.atomic import PathLike
from shallow_ext.identity import Labels
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.evaluation import TOP, HeldOut
from shallow_ext.recommender.fitting import fitted
from shallow_ext.recommender.frames import frame_of, id_list, is_several, one_users_frame
from shallow_ext.recommender.meaning import Meaning, checked_marks
from shallow_ext.recommender.parts import Parts
from shallow_ext.recommender.stars import Stars
from shallow_ext.recommender.table import Table, rows_of, with_entries
from shallow_ext.training import Epoch

KIND = "recommender"
_SETTINGS = (
    "threshold",
    "implicit",
    "unrated",
    "hidden",
    "epochs",
    "ranking_hidden",
    "ranking_epochs",
    "seed",
)
# A call reads a model's parts once, and a writer replaces them whole. So only writers take turns.
_WRITING = threading.Lock()


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} is {value!r}, but must be a whole number, 1 or more")
    return int(value)


class Recommender:
    """Predictions and recommendations from a DataFrame with the columns user, item and rating.

    Ratings of `threshold` and above are liked; None fits it to the scale. `hidden` and `epochs` set
    the RBMs behind `predict` and `predict_rating`, and their `ranking_` twins the one behind
    `recommend`. Epochs of None suit the number of ratings.

    With `implicit`, rows are likes or counts, and not ratings; None tells that from the columns.
    `unrated` is the rating, or a list of those, that means "seen, not rated"; "auto" looks for one.
    After `fit`, `threshold_`, `implicit_`, `unrated_` and `history_` say what was done.
    """

    # What a pickle from before these existed has.
    implicit: bool | None = None
    unrated: Any = "auto"
    implicit_: bool = False
    unrated_: tuple[float, ...] = ()

    threshold_: float | None
    history_: pd.DataFrame

    def __init__(
        self,
        *,
        threshold: float | None = None,
        implicit: bool | None = None,
        unrated: Any = "auto",
        hidden: int = 100,
        epochs: int | None = None,
        ranking_hidden: int = 128,
        ranking_epochs: int | None = None,
        seed: int = 0,
        device: Any = "cpu",
        progress: bool | None = None,
    ) -> None:
        self.threshold = None if threshold is None else float(threshold)
        if not (implicit is None or isinstance(implicit, bool | np.bool_)):
            raise TypeError(f"implicit is {implicit!r}, but must be True, False or None")
        self.implicit = None if implicit is None else bool(implicit)
        self.unrated = checked_marks(unrated)
        self.hidden, self.ranking_hidden = (
            _count("hidden", hidden),
            _count("ranking_hidden", ranking_hidden),
        )
        self.epochs = None if epochs is None else _count("epochs", epochs)
        self.ranking_epochs = (
            None if ranking_epochs is None else _count("ranking_epochs", ranking_epochs)
        )
        self.seed, self.device, self.progress = int(seed), torch.device(device), progress
        self._parts: Parts | None = None

    @isolated
    def fit(
        self, frame: Any, *, on_epoch: Callable[[str, Epoch], object] | None = None
    ) -> "Recommender":
        """`on_epoch` is told "preference" or "ranking", and the epoch that has just ended."""
        frame = frame_of(frame, implicit=bool(self.implicit))
        table = Table.of(frame, Meaning.of(frame, self.threshold, self.implicit, self.unrated))
        if self.unrated == "auto" and (unrated := table.seen.nnz - table.stars.nnz):
            warnings.warn(f"{table.meaning.remark(unrated)}; see unrated=", stacklevel=3)
        if not table.meaning.liked(table.stars.values).any():
            least = "1" if table.threshold is None else f"the threshold of {table.threshold:g}"
            raise ValueError(f"no rating reaches {least}, so nothing is liked")
        history: list[tuple[str, int, float]] = []

        def record(name: str, epoch: Epoch) -> None:
            history.append((name, epoch.epoch, epoch.loss))
            if on_epoch:
                on_epoch(name, epoch)

        parts = fitted(table, self, record)
        self._adopt(parts.to(self.device), sorted(history))
        return self

    def _adopt(self, parts: Parts, history: list[Any]) -> None:
        with _WRITING:
            self._parts, self.threshold_ = parts, parts.table.threshold
            self.implicit_, self.unrated_ = parts.table.implicit, parts.table.unrated
            self.history_ = pd.DataFrame(history, columns=["model", "epoch", "loss"])

    def _fitted(self) -> Parts:
        if self._parts is None:
            raise RuntimeError("this Recommender is not fitted yet; call fit, or Recommender.load")
        return Parts(*self._parts)  # an older pickle holds a plain tuple

    @isolated
    def update(self, frame: Any) -> "Recommender":
        """Takes in more ratings, of known or new users and items, without training.

        A rating replaces the user's earlier one of that item. After an error nothing has changed.
        """
        with _WRITING:
            parts = self._fitted()
            frame = frame_of(frame, implicit=parts.table.implicit)
            self._parts = parts.updated(frame) if len(frame) else parts
        return self

    @isolated
    def to(self, device: Any) -> "Recommender":
        """Where it trains and ranks."""
        with _WRITING:
            if self._parts:
                self._parts = self._fitted().to(torch.device(device))
            self.device = torch.device(device)
        return self

    @property
    def predicts_ratings(self) -> bool:
        """False for implicit feedback, and for a model from a file of format 1 or 2."""
        return isinstance(self._fitted().preference, Stars)

    @isolated
    def knows_user(self, user: Any) -> bool:
        return bool(self._fitted()[0].users.find([user]) >= 0)

    @isolated
    def knows_item(self, item: Any) -> bool:
        return bool(self._fitted()[0].items.find([item]) >= 0)

    @isolated
    def predict(self, frame: Any) -> np.ndarray:
        """P(liked) for each row's user and item. Unknown ones are taken as average.

        For implicit feedback it is the score that `recommend` gives.
        """
        parts = self._fitted()
        return parts.chances(*parts.table.pairs(frame_of(frame, ("user", "item")))).numpy()

    @isolated
    def predict_rating(self, frame: Any) -> np.ndarray:
        """The expected rating for each row's user and item, on the data's own scale."""
        parts = self._fitted()
        if parts.table.implicit:
            raise ValueError(
                "this model is of implicit feedback, which has no ratings; use predict"
            )
        if (
            ratings := parts.ratings(*parts.table.pairs(frame_of(frame, ("user", "item"))))
        ) is None:
            raise ValueError(
                "this model was fitted by an older version, and knows only liked or not; it needs "
                "a refit to predict ratings"
            )
        return ratings.numpy()

    @isolated
    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        ratings: Any = None,
        among: Any = None,
        exclude: Any = None,
    ) -> pd.DataFrame:
        """The n best items that the user has not rated, as a DataFrame of item and score.

        For a list of users it begins with a column of them. Only items in `among`, and none in
        `exclude`, are recommended.

        `ratings`, from item to rating, describes a new user or adds to a known one, for this call.
        For implicit feedback it may be a list of items. An unknown user with no ratings gets the
        most liked items.
        """
        parts = self._fitted()
        table, users = parts.table, id_list("user", user)
        if user is None and ratings is None:
            raise ValueError(
                "give a user, or ratings= for a new one; recommend_all serves everyone"
            )
        if ratings is not None and is_several(user):
            raise ValueError("ratings= describes one user; for several, call update first")
        guide = "these follow " + ("popularity" if ratings is None else "the given ratings")
        rows = rows_of(
            table.seen,
            torch.tensor([-1]) if user is None else table.users.find_or_warn(users, "user", guide),
        )
        if ratings is not None:
            frame = one_users_frame(ratings, table.implicit)
            stars = table.new_stars(frame, strict=True)
            items = table.items.find_or_warn(frame["item"], "item", "their ratings are ignored")
            items, stars = items[items >= 0], stars[items >= 0]
            rows = with_entries(rows, torch.zeros_like(items), items, stars, rows.shape[1])
        labels = Labels(users).labels if is_several(user) else None
        return _top(parts, rows, labels, _count("n", n), _barred(table, among, exclude))

    @isolated
    def recommend_all(self, n: int = 10, *, among: Any = None, exclude: Any = None) -> pd.DataFrame:
        """The same for every user, as a DataFrame of user, item and score."""
        parts = self._fitted()
        table, n = parts.table, _count("n", n)
        return _top(parts, table.seen, table.users.labels, n, _barred(table, among, exclude))

    @isolated
    def similar_items(self, item: Any, n: int = 10) -> pd.DataFrame:
        """The n items that most appeal to the same users, as a DataFrame of item and score."""
        table, _, ranking = self._fitted()
        if is_several(item):
            raise TypeError(f"item is a {type(item).__name__}, but must be one id")
        if (number := int(table.items.find(id_list("item", item)))) < 0:
            raise ValueError(f"the item {item!r} is not in the model")
        items, scores = ranking.similar(number, _count("n", n))
        if not len(items):
            warnings.warn(f"the model has learned nothing about the item {item!r}", stacklevel=3)
        return pd.DataFrame(_columns(table, items.numpy(), scores.numpy()))

    @isolated
    def evaluate(self, frame: Any, k: int = TOP) -> pd.DataFrame:
        """Scores on held-out ratings: a row for this model ("rbm"), and one for each baseline.

        The ranking is judged by its first k items. The result's `attrs` count the rows that were
        scored, left out or unknown.
        """
        parts, ours = self._fitted(), dict[str, float]()
        held = HeldOut(parts.table, frame_of(frame, implicit=parts.table.implicit), _count("k", k))
        if not parts.table.implicit:
            ours |= held.star_scores(parts.ratings(held.users, held.items))
            ours |= held.rating_scores(parts.chances(held.users, held.items))
        ours |= held.ranking_scores(parts.ranking(held.training_rows, held.k)[0])
        return held.score_table(ours)

    @isolated
    def save(self, path: PathLike) -> None:
        """Writes one file, atomically. It holds the training ratings, which the RBMs read."""
        settings, tensors = self._fitted().saved()
        settings["arguments"] = {name: getattr(self, name) for name in _SETTINGS}
        settings["history"] = self.history_.to_numpy().tolist()
        storage.save(path, storage.Saved(KIND, settings, tensors))

    @classmethod
    @isolated
    def load(cls, path: PathLike, device: Any = "cpu") -> "Recommender":
        """Reads what `save` wrote, on any device. No code in the file is run."""
        _, settings, tensors = storage.load(path, KIND)
        with storage.blaming(path):
            self = cls(**settings["arguments"])
            self._adopt(Parts.from_saved(settings, tensors), settings["history"])
        return self.to(device)


def _barred(table: Table, among: Any, exclude: Any) -> Tensor | None:
    if among is None and exclude is None:
        return None
    barred = torch.full((len(table.items) + 1,), among is not None)  # the last for unknown items
    if among is not None:
        barred[
            table.items.find_or_warn(id_list("among", among), "item", "among= skips them", 1)
        ] = False
    if exclude is not None:
        barred[
            table.items.find_or_warn(id_list("exclude", exclude), "item", "exclude= skips them", 1)
        ] = True
    return barred[:-1]


def _columns(table: Table, items: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    return {"item": table.items.labels.take(items), "score": scores.astype(np.float64)}


def _top(
    parts: Parts, seen: Ratings, users: pd.Index | None, n: int, barred: Tensor | None
) -> pd.DataFrame:
    items, scores = map(Tensor.numpy, parts.ranking(parts.table.liked(seen), n, barred))
    found = items >= 0
    first = {} if users is None else {"user": users[found.nonzero()[0]]}
    return pd.DataFrame(first | _columns(parts.table, items[found], scores[found]), copy=False)
