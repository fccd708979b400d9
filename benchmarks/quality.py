"""Scores and times of the default models on real data, beside SVD, EASE and SVC, each tuned.

A peer's settings are the best of a grid on a seeded fifth of the training data.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import surprise
import torch
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.svm import SVC

from benchmarks.harness import seconds
from shallow_ext import Recommender, read_ratings, read_table
from shallow_ext.cli.rbm import split
from shallow_ext.estimators import RBFClassifier
from shallow_ext.recommender.evaluation import TOP, HeldOut, Scores, auc, score_table
from shallow_ext.recommender.meaning import Meaning
from shallow_ext.recommender.ranking import top_items
from shallow_ext.recommender.table import Table

_SVD_GRID = {
    "n_factors": [20, 100],
    "n_epochs": [20, 50, 100],
    "lr_all": [0.005, 0.01],
    "reg_all": [0.02, 0.05, 0.1],
    "init_std_dev": [0.01, 0.1],
}
_EASE_GRID = {"penalty": [30, 100, 200, 300, 500, 1000]}
_SVC_GRID = {"C": [1, 10, 100], "gamma": [0.03, 0.06, 0.12, 0.25, 0.5]}


def _tuned(name: str, grid: dict[str, list], score: Callable[..., float]) -> dict[str, Any]:
    best = max(ParameterGrid(grid), key=lambda settings: score(**settings))
    print(f"{name}, the best of {len(ParameterGrid(grid))} on validation data: {best}")
    return best


def _held_out(train: pd.DataFrame, test: pd.DataFrame) -> HeldOut:
    return HeldOut(Table.of(train, Meaning.of(train, None, None, "auto")), test)


def _ease(held: HeldOut, penalty: float) -> Scores:
    """Steck's EASE (2019)."""
    likes = held.table.liked(held.table.stars).to_dense().clamp_min(0)
    inverse = torch.linalg.inv(likes.t() @ likes + penalty * torch.eye(likes.shape[1]))
    weights = (-inverse / inverse.diag()).fill_diagonal_(0)

    def scores(rows: Any) -> torch.Tensor:
        return rows.to_dense().clamp_min(0) @ weights

    order = torch.arange(len(weights))
    return held.ranking_scores(top_items(held.training_rows, TOP, order, scores, len(order))[0])


def _svd(train: pd.DataFrame, held: HeldOut, **settings: Any) -> Scores:
    """Surprise's, on stars. Its time leaves out preparing its input."""
    reader = surprise.Reader(rating_scale=(train["rating"].min(), train["rating"].max()))
    prepared = surprise.Dataset.load_from_df(train, reader).build_full_trainset()
    svd = surprise.SVD(random_state=0, **settings)
    taken = seconds(partial(svd.fit, prepared), "cpu")
    pairs = zip(held.frame["user"], held.frame["item"], strict=True)
    guesses = torch.tensor([svd.predict(*pair, clip=False).est for pair in pairs])
    return {"auc": auc(held.liked, guesses), "fit seconds": taken}


def ratings(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    rest, validation = split(train, 0.2, seed=1)
    tuning, held = _held_out(rest, validation), _held_out(train, test)
    svd = _tuned("SVD", _SVD_GRID, lambda **options: _svd(rest, tuning, **options)["auc"])
    ease = _tuned("EASE", _EASE_GRID, lambda penalty: _ease(tuning, penalty)[f"ndcg@{TOP}"])
    model = Recommender()
    taken = statistics.median(seconds(partial(model.fit, train), "cpu") for _ in range(3))
    peers = score_table({"SVD": _svd(train, held, **svd), "EASE": _ease(held, **ease)})
    table = pd.concat([model.evaluate(test), peers])
    table.loc["rbm", "fit seconds"] = taken
    return table


def letter(path: Path) -> pd.DataFrame:
    table = read_table(path, 1)
    y, x = table.pop("1").to_numpy(), table.to_numpy()
    x = (x - x[:16000].mean(0)) / x[:16000].std(0)
    rest, held = train_test_split(np.arange(16000), test_size=0.2, random_state=0)
    svc = _tuned(
        "SVC",
        _SVC_GRID,
        lambda **options: SVC(**options).fit(x[rest], y[rest]).score(x[held], y[held]),
    )
    rows = {}
    for model in (RBFClassifier(), SVC(**svc)):
        fit, predict = partial(model.fit, x[:16000], y[:16000]), partial(model.predict, x[16000:])
        rows[type(model).__name__] = {
            "fit seconds": statistics.median(seconds(fit, "cpu") for _ in range(3)),
            "accuracy": model.score(x[16000:], y[16000:]),
            "predict seconds": statistics.median(seconds(predict, "cpu") for _ in range(3)),
        }
    return score_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="ratings, or UCI's letter-recognition.data")
    parser.add_argument(
        "--test", type=Path, help="test ratings (default: a seeded fifth of the file)"
    )
    options = parser.parse_args()
    if options.file.name.startswith("letter"):
        table = letter(options.file)
    elif options.test:
        table = ratings(read_ratings(options.file), read_ratings(options.test))
    else:
        table = ratings(*split(read_ratings(options.file), 0.2, seed=0))
    print(table.to_string(na_rep="", float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
