"""A fitted recommender's ratings and models. They never change, so any thread may read them."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from shallow_ext.files import storage
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.ids import Ids
from shallow_ext.recommender.meaning import Meaning
from shallow_ext.recommender.preference import Preference
from shallow_ext.recommender.ranking import Ranking
from shallow_ext.recommender.stars import Stars
from shallow_ext.recommender.table import Table, rows_of

_PAIRS_AT_ONCE = 2**15


class Parts(NamedTuple):
    table: Table
    preference: Stars | Preference | None  # None for implicit feedback
    ranking: Ranking

    def chances(self, users: Tensor, items: Tensor) -> Tensor:
        """P(liked), for pairs in which -1 is unknown."""
        table, preference, ranking = self
        if isinstance(preference, Stars):
            liked = table.meaning.liked(preference.levels.stars.float())
            return preference(users, items, liked.double()).clamp(1e-6, 1 - 1e-6)
        chances = torch.empty(len(users), dtype=torch.float64)
        # In order of user, so that each user's ratings are read about once.
        for pairs in users.argsort().split(_PAIRS_AT_ONCE) if len(users) else ():
            distinct, rows = users[pairs].unique_consecutive(return_inverse=True)
            stars = rows_of(table.stars, distinct)
            if preference:
                chances[pairs] = preference(table, stars, rows, items[pairs]).double()
            else:
                chances[pairs] = ranking.chances(stars, rows, items[pairs]).double()
        return chances.clamp(1e-6, 1 - 1e-6)

    def ratings(self, users: Tensor, items: Tensor) -> Tensor | None:
        """The expected ratings, if the model has them."""
        if not isinstance(self.preference, Stars):
            return None
        stars = self.preference.levels.stars
        return self.preference(users, items, stars).clamp(stars[0], stars[-1])

    def updated(self, frame: pd.DataFrame) -> "Parts":
        (table, users, items), preference = self.table.updated(frame), self.preference
        if isinstance(preference, Stars):
            preference = preference.updated(table.stars, users, items)
        return Parts(table, preference, self.ranking.grown(len(table.items)))

    def to(self, device: torch.device) -> "Parts":
        table, preference, ranking = self
        if isinstance(preference, Preference):
            preference = copy.deepcopy(preference)
            preference.rbm.to(device)
        return Parts(table, preference, Ranking(ranking.state_dict(), device))

    def saved(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        table, preference, ranking = self
        settings = {
            "threshold": table.threshold,
            "implicit": table.implicit,
            "unrated": table.unrated,
            "range": table.first_range,
            "users": table.users.labels.tolist(),
            "items": table.items.labels.tolist(),
        }
        tensors = {
            f"ratings.{name}": getattr(table.seen, name) for name in ("offsets", "items", "values")
        }
        if preference:
            prefix = "stars" if isinstance(preference, Stars) else "preference"
            tensors |= storage.prefixed(prefix, preference.state_dict())
        return settings, tensors | storage.prefixed("ranking", ranking.state_dict())

    @classmethod
    def from_saved(cls, settings: dict[str, Any], tensors: dict[str, Tensor]) -> "Parts":
        users, items = Ids(settings["users"]), Ids(settings["items"])
        seen = Ratings._trusted(**storage.under("ratings", tensors), columns=len(items))
        seen.check(len(users))
        implicit, unrated = settings.get("implicit", False), settings.get("unrated", ())
        meaning = Meaning(settings["threshold"], implicit, tuple(unrated))
        preference: Stars | Preference | None = None
        if stars := storage.under("stars", tensors):
            preference = Stars.holding(stars, *seen.shape)
        elif not implicit:
            preference = Preference(storage.under("preference", tensors))
        ranking = Ranking(storage.under("ranking", tensors))
        if not torch.equal(ranking.order.sort().values, torch.arange(len(items))):
            raise ValueError("the ranking's items are not those of the ratings")
        table = replace(
            Table.holding(users, items, seen, meaning), first_range=settings.get("range")
        )
        return cls(table, preference, ranking)
