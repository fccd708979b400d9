"""Weights from item to item, which hold what is too particular for the hidden units."""

import torch
from torch import Tensor

from shallow_ext._core.tensors import blocks
from shallow_ext.ratings import Ratings
from shallow_ext.recommender.table import as_scipy

MOST_LINKED = 1000  # their weights grow with the square of this
_PENALTY = 150
_TO_LOGITS = 4
_BLOCK = 2**20  # of the likes made dense at once


def lateral_weights(likes: Ratings, items: Tensor) -> Tensor:
    """[i, j] is what liking `items[i]` adds to the logit of `items[j]`.

    It is a ridge regression of each item on the others, in the closed form of Steck (2019).
    """
    linked = as_scipy(likes)[:, items.numpy()]
    gram = torch.zeros(len(items), len(items), dtype=torch.float64)
    for users in blocks(len(likes), len(items), _BLOCK):
        some = linked[users]
        gram += torch.from_numpy(some.T @ some.toarray())  # far quicker than a sparse product
    gram.diagonal().add_(_PENALTY)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    return (-_TO_LOGITS * inverse / inverse.diagonal()).fill_diagonal_(0).float().contiguous()
