"""How time and memory grow when one size of a job grows tenfold."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks import far_pairs, gibbs, rbf
from benchmarks.harness import OURS, peak_bytes, seconds
from benchmarks.report import as_text
from shallow_ext import RBF, Recommender, estimators, functional, read_ratings
from shallow_ext.generated import long_tail_ratings

Job = Callable[[], Any]


def layer(**sizes: int) -> Job:
    shape = tuple(sizes.values())
    return rbf.case(shape, rbf.inputs("cpu", *shape), True, {}).runners[OURS]


def local_network(size: int) -> Job:
    """N is `size`, and K a tenth of it."""
    given = far_pairs.inputs("cpu", "a square", size, size // 10)
    return rbf.trainer(functional.rbf_linear, given, torch.randn(size, 3))


def chain(users: int, items: int, hidden: int, k: int) -> Job:
    return gibbs.case("cpu", users, items, hidden, 0.05, k, compressed=True).runners[OURS]


def placement(rows: int, centers: int) -> Job:
    return partial(RBF(8, centers).init_from, torch.randn(rows, 8))


def regression(rows: int) -> Job:
    x = np.random.default_rng(0).normal(size=(rows, 10))
    return partial(estimators.RBFRegressor(random_state=0).fit, x, np.sin(x[:, 0]) + x[:, 1])


def _frame(ratings: int) -> pd.DataFrame:
    return pd.DataFrame(long_tail_ratings(ratings // 100, 3000, ratings, 0))


def recommender(ratings: int) -> Job:
    frame = _frame(ratings)
    return lambda: Recommender().fit(frame).recommend_all()


def reading(folder: str, ratings: int) -> Job:
    path = Path(folder) / f"{ratings}.csv"
    _frame(ratings).to_csv(path, index=False)
    return partial(read_ratings, path)


def _cost(job: Job) -> tuple[float, float]:
    """Milliseconds and megabytes."""
    peak = peak_bytes(job, "cpu")
    first = seconds(job, "cpu")
    return 1e3 * min([first, *(seconds(job, "cpu") for _ in range(4 * (first < 1)))]), peak / 1e6


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        jobs: dict[str, tuple[Callable[..., Job], dict[str, int]]] = {
            "rbf": (layer, {"N": 4000, "K": 500, "D": 20}),
            "rbf_linear": (layer, {"N": 4000, "K": 500, "D": 20, "C": 10}),
            "rbf_linear, N = 10 K in a square": (local_network, {"size": 30_000}),
            "gibbs": (chain, {"users": 300, "items": 3000, "hidden": 100, "k": 5}),
            "RBF.init_from": (placement, {"rows": 20_000, "centers": 200}),
            "RBFRegressor.fit": (regression, {"rows": 10_000}),
            "Recommender": (recommender, {"ratings": 100_000}),
            "read_ratings": (partial(reading, folder), {"ratings": 300_000}),
        }
        for name, (make, sizes) in jobs.items():
            ms, mb = _cost(make(**sizes))
            for axis, size in sizes.items():
                more_ms, more_mb = _cost(make(**sizes | {axis: 10 * size}))
                figures = {"ms": ms, "× time": more_ms / ms, "MB": mb, "MB at 10×": more_mb}
                rows.append({"job": name, "size": f"{axis} {size}"} | figures)
    print(as_text(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
