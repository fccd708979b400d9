"""Nearest neighbours by SciPy's tree, as an operator, so that torch can trace and transform it."""

from typing import Any

import torch
from scipy.spatial import KDTree
from torch import Tensor

_FARTHEST = 1e150  # the tree finds nothing where squared distances overflow


def tree_of(points: Tensor) -> KDTree:
    return KDTree(points.detach().cpu().numpy())


def nearest_in(tree: KDTree, x: Tensor, count: int) -> Tensor:
    """From (Q, D) to (Q, count) places, in rising order."""
    queries = x.detach().cpu().nan_to_num().clamp(-_FARTHEST, _FARTHEST).numpy()
    places = tree.query(queries, [*range(1, count + 1)], workers=torch.get_num_threads())[1]
    places.sort(1)
    return torch.from_numpy(places).to(x.device)


@torch.library.custom_op("shallow_ext::nearest", mutates_args=())
def nearest(points: Tensor, x: Tensor, count: int) -> Tensor:
    return nearest_in(tree_of(points), x, count)


@nearest.register_fake
def _(points: Tensor, x: Tensor, count: int) -> Tensor:
    return x.new_empty(x.shape[0], count, dtype=torch.int64)


@nearest.register_vmap
def _(info: Any, axes: Any, points: Tensor, x: Tensor, count: int) -> tuple[Tensor, int]:
    x = x.expand(info.batch_size, *x.shape) if axes[1] is None else x.movedim(axes[1], 0)
    if axes[0] is None:
        return nearest(points, x.flatten(0, 1), count).unflatten(0, x.shape[:2]), 0
    pairs = zip(points.movedim(axes[0], 0), x, strict=True)
    return torch.stack([nearest(*pair, count) for pair in pairs]), 0
