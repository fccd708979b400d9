"""Placing centres on data, and choosing their widths."""

from collections.abc import Iterator

import torch
from torch import Generator, Tensor

from shallow_ext._core.tensors import add_rows
from shallow_ext.functional.rbf import squared_distances


def _distance_blocks(points: Tensor, centers: Tensor) -> Iterator[Tensor]:
    elements = 2**20 if points.is_cpu else 2**26
    for block in points.split(max(elements // len(centers), 256)):
        yield squared_distances(block, centers)


def _nearest(points: Tensor, centers: Tensor) -> Tensor:
    """Each point's nearest centre, and of equally near ones the first."""
    blocks = _distance_blocks(points, centers)
    if points.is_cpu:  # NumPy's argmin is vectorised, and torch's is not
        return torch.cat([torch.from_numpy(block.numpy().argmin(1)) for block in blocks])
    return torch.cat([block.argmin(1) for block in blocks])


def distinct(points: Tensor) -> Tensor:
    """Without repeats, in their order. It compares all pairs."""
    return points[_nearest(points, points) == torch.arange(len(points), device=points.device)]


def _distinct_sample(
    points: Tensor, count: int, growth: float | None, generator: Generator | None
) -> Tensor:
    """Up to `count` different points. With `growth` the far ones are likelier, as in k-means++."""
    gaps = torch.full_like(points[:, 0], torch.finfo(points.dtype).max)
    chosen = points[:0]
    while left := int(gaps.count_nonzero()):
        # Growing by a share at a time takes O(log count) passes over the points.
        wanted = min(int(len(chosen) * growth) + 1 if growth else count, count - len(chosen), left)
        clocks = torch.empty_like(gaps).exponential_(generator=generator)
        scores = (gaps.log() if growth else gaps.sign().log()) - clocks.log()
        fresh = distinct(points[scores.topk(wanted).indices])
        chosen = torch.cat([chosen, fresh])
        if len(chosen) == count:
            break
        gaps = gaps.minimum(torch.cat([d.amin(1) for d in _distance_blocks(points, fresh)]))
    return chosen


def _lloyd(points: Tensor, centers: Tensor, iterations: int) -> Tensor:
    previous = None
    for _ in range(iterations):
        owners = _nearest(points, centers)
        if previous is not None and torch.equal(owners, previous):
            break
        # Means of the offsets, which keep their digits however far the data lie from the origin.
        moves = add_rows(torch.zeros_like(centers), owners, points - centers[owners])
        centers = centers + moves / owners.bincount(minlength=len(centers)).clamp_min(1)[:, None]
        previous = owners
    return centers


def place_centers(
    points: Tensor,
    count: int,
    method: str,
    iterations: int,
    generator: Generator | None,
    exactly: bool = True,
    growth: float = 0.125,
) -> Tensor:
    """`count` different centres for finite points (N, D), or fewer if need be and not `exactly`.

    k-means draws its first centres in rounds, each adding the share `growth`. More is quicker, and
    likelier to put two in one cluster.
    """
    if method not in ("kmeans", "sample"):
        raise ValueError(f"method is {method!r}, but must be 'kmeans' or 'sample'")
    # More points than this move the centres little, and would make the cost grow with N.
    enough = max(32 * count, 10_000)
    candidates = [points]
    if len(points) > enough:
        order = torch.randperm(len(points), generator=generator, device=points.device)
        candidates.insert(0, points[order[:enough]])
    for pool in candidates:
        centers = _distinct_sample(pool, count, growth if method == "kmeans" else None, generator)
        if len(centers) == count or (pool is points and not exactly):
            return _lloyd(pool, centers, iterations) if method == "kmeans" else centers
    raise ValueError(
        f"data has {len(centers)} distinct points, but {count} centres need at least as many; "
        "use fewer centres or more data"
    )


def neighbour_widths(centers: Tensor, points: Tensor, neighbours: int) -> Tensor:
    """Each centre's root-mean-square distance to its nearest others. Always positive."""
    if len(centers) == 1:
        squares = squared_distances(points, centers).mean(0)
    else:
        nearest = min(neighbours, len(centers) - 1)
        blocks = _distance_blocks(centers, centers)
        squares = torch.cat([d.topk(nearest + 1, largest=False).values.sum(1) for d in blocks])
        squares /= nearest  # the one more was each centre's own 0
    return squares.sqrt().masked_fill(squares == 0, 1)
