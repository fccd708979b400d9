"""Networks in which each point is near few centres, beside our own kernels for all pairs."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from benchmarks import rbf
from benchmarks.harness import OURS, Case
from shallow_ext import functional, reference

_CHECKED_ROWS = 64


def _square(count: int) -> Tensor:
    return torch.rand(count, 2)


def _with_strays(count: int) -> Tensor:
    return _square(count).index_fill(0, torch.tensor([0, count // 2]), 1e9)


def _clusters(count: int) -> Tensor:
    return _square(count) + 100 * (torch.arange(count) % 7)[:, None]


LAYOUTS: dict[str, Callable[[int], Tensor]] = {
    "a square": _square,
    "a sphere": lambda count: torch.nn.functional.normalize(torch.randn(count, 3)),
    "a cube": lambda count: torch.rand(count, 3),
    "7 clusters": _clusters,
    "strays": _with_strays,
}


def inputs(device: str, layout: str, rows: int, count: int) -> list[Tensor]:
    """With the widths that `init_from` gives, here to centres that lie at random."""
    x, centers = LAYOUTS[layout](rows), LAYOUTS[layout](count)
    nearest = torch.tensor(KDTree(centers).query(centers, 3)[0][:, 1:], dtype=torch.float32)
    sigmas = nearest.square().mean(1).sqrt().clamp_min(1e-6)
    return [tensor.to(device) for tensor in (x, centers, sigmas, torch.randn(3, count))]


def _with_all_pairs(run: Callable[[], Any]) -> Any:
    with patch.dict(os.environ, SHALLOW_EXT_SKIP="0"):
        return run()


def _case(name: str, notes: str, given: list[Tensor], target: float | None, **options: Any) -> Case:
    function = partial(getattr(functional, name), **options)
    ours = rbf.trainer(function, given, torch.randn_like(function(*given)))
    first = given[0][:_CHECKED_ROWS].double(), *(tensor.double() for tensor in given[1:])
    want = getattr(reference, name)(*first, **options)
    return Case(
        f"{name} forward + backward",
        f"N {len(given[0])}, K {len(given[1])}, {notes}",
        {OURS: ours, "our all pairs": partial(_with_all_pairs, ours)},
        lambda result: ((result[0][:_CHECKED_ROWS] - want).abs() / (1 + want.abs())).max().item(),
        target,
    )


def _tree_and_numpy(x: Any, centers: Any, width: float, weight: Any) -> Any:
    pairs = KDTree(x).sparse_distance_matrix(KDTree(centers), width, output_type="ndarray")
    u = pairs["v"] / width
    terms = np.square(np.square(1 - u)) * (4 * u + 1) * weight[0, pairs["j"]]
    return np.bincount(pairs["i"], terms, len(x))


def _wendland(count: int, neighbours: int) -> Case:
    given = (
        _square(count),
        _square(count),
        math.sqrt(neighbours / math.pi / count),
        torch.randn(1, count),
    )
    arrays = [part.numpy() if isinstance(part, Tensor) else part for part in given]
    runners = {
        OURS: partial(functional.rbf_linear, *given, kernel="wendland"),
        "SciPy's tree": partial(_tree_and_numpy, *arrays),
    }
    want = runners["SciPy's tree"]()
    return Case(
        "rbf_linear forward",
        f"N {count}, K {count}, wendland, {neighbours} neighbours",
        runners,
        lambda result: np.abs(np.asarray(result).ravel() - want).max(),
        target=3,
    )


def cases(device: str) -> Iterator[Case]:
    sizes = (4_000_000, 100_000) if device == "cuda" else (262_144, 20_000)
    for layout, target in [("a square", 10), ("a sphere", 10), ("a cube", 3)]:
        yield _case("rbf_linear", layout, inputs(device, layout, *sizes), target)

    sizes = (1_000_003, 30_011) if device == "cuda" else (100_003, 10_007)  # controls
    for layout in ("7 clusters", "strays"):
        yield _case("rbf_linear", layout, inputs(device, layout, *sizes), None)
    x, centers, sigmas, weight = inputs(device, "a square", *sizes)
    skewed = sigmas[:, None, None] * (torch.eye(2) + 0.3 * torch.randn(len(sigmas), 2, 2)).to(
        device
    )
    broad = sigmas.index_fill(0, torch.arange(10, device=device), 1)
    for notes, widths, options in [
        ("a square", sigmas, {}),
        ("a square, 10 broad centres", broad, {}),
        ("a square, full widths, normalized", skewed, {"normalized": True}),
        ("a square, matern52", sigmas, {"kernel": "matern52"}),
    ]:
        yield _case("rbf_linear", notes, [x, centers, widths, weight], None, **options)
    yield _case("rbf_logsumexp", "a square", [x, centers, sigmas], None)

    for sizes in [(262_144, 16_384)] if device == "cuda" else [(4096, 1024), (30_011, 3001)]:
        given = rbf.inputs(device, *sizes, 2, 1)
        yield _case("rbf_linear", "nothing to skip", given, 0.95)
    if device == "cpu":
        yield _wendland(100_000, 30)
