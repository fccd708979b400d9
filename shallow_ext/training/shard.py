"""One process's share of the users, and the batches that it makes of them."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext.ratings import Ratings
from shallow_ext.training.group import ProcessGroup

_RATINGS_AT_ONCE = 2**19  # selected together, to spread the cost of selecting


class Batch(NamedTuple):
    """This process's part of a batch, which may be empty."""

    ratings: Ratings
    user_ids: Tensor  # among the users of all processes
    places: Tensor  # of the ratings, in the shard's `values`


class Shard:
    def __init__(self, ratings: Ratings, group: ProcessGroup, already_sharded: bool) -> None:
        self.rows = slice(None)
        if group.size > 1 and not already_sharded:
            # Even shares of the ratings, not of the users.
            goals = torch.arange(group.size, device=ratings.device) * ratings.nnz // group.size
            cuts = [*torch.searchsorted(ratings.offsets, goals).tolist(), len(ratings)]
            self.rows = slice(cuts[group.rank], cuts[group.rank + 1])
            ratings = ratings[self.rows]
        self.ratings = ratings
        own = torch.tensor([[len(ratings), ratings.nnz]], device=ratings.device)
        sizes = group.join([own])[0]
        self.first_user, self.first_rating = sizes[: group.rank].sum(0).tolist()
        self.total_users, self.total_ratings = sizes.sum(0).tolist()

    def is_complete(self) -> bool:
        return self.total_ratings == self.total_users * self.ratings.shape[1]

    def batches(self, order: Tensor, batch_size: int) -> Iterator[Batch]:
        """`order` lists every process's users, and is the same in all of them."""
        at_once = max(_RATINGS_AT_ONCE * self.total_users // (self.total_ratings * batch_size), 1)
        for users in order.split(at_once * batch_size):
            # Sorted within a batch, the rows are read in order.
            numbers = torch.arange(len(users)) // batch_size
            users = (numbers * self.total_users + users).sort().values % self.total_users
            own = (users >= self.first_user) & (users < self.first_user + len(self.ratings))
            sizes = numbers[own].bincount(minlength=int(numbers[-1]) + 1).tolist()
            users = users[own].to(self.ratings.device)
            selected, places = self.ratings.select(users - self.first_user)
            parts = selected.split(sizes)
            yield from map(Batch, parts, users.split(sizes), places.split([p.nnz for p in parts]))
