"""Scores and times of the default models on real data, beside SVD, EASE, ALS and SVC, tuned.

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
import torch
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.svm import SVC

from benchmarks import rivals
from benchmarks.harness import seconds
from shallow_ext import Recommender, read_ratings, read_table
from shallow_ext.cli.rbm import split
from shallow_ext.estimators import RBFClassifier
from shallow_ext.recommender.evaluation import TOP, HeldOut, Scores, score_table
from shallow_ext.recommender.meaning import Meaning
from shallow_ext.recommender.ranking import Ranking
from shallow_ext.recommender.stars import Stars
from shallow_ext.recommender.table import Table

_SVC_GRID = {"C": [1, 10, 100], "gamma": [0.03, 0.06, 0.12, 0.25, 0.5]}


def _tuned(name: str, grid: dict[str, list], score: Callable[..., float]) -> dict[str, Any]:
    best = max(ParameterGrid(grid), key=lambda settings: score(**settings))
    print(f"{name}, the best of {len(ParameterGrid(grid))} on validation data: {best}")
    return best


def _held_out(train: pd.DataFrame, test: pd.DataFrame) -> HeldOut:
    return HeldOut(Table.of(train, Meaning.of(train, None, None, "auto")), test)


def _alone(model: Recommender, held: HeldOut) -> dict[str, Scores]:
    """Each RBM without the effects, the blend and the lateral weights, and the star RBMs' mean."""
    _, stars, ranking = model._fitted()
    ranking = Ranking(ranking.state_dict() | {"lateral": torch.zeros(0, 0)})
    found = {"ranking RBM": held.ranking_scores(ranking(held.training_rows, held.k)[0])}
    if not isinstance(stars, Stars):
        return found
    levels = stars.levels
    by_user = stars.users.predictors(held.users, held.items, levels)[0]
    by_item = stars.items.predictors(held.items, held.users, levels)[0]
    lifts = {"users' RBM": by_user, "items' RBM": by_item, "both RBMs": (by_user + by_item) / 2}
    liked = held.table.meaning.liked(levels.stars.float()).double()
    for name, lift in lifts.items():
        chances = (lift + levels.shares.log()).double().softmax(1)
        found[name] = held.star_scores(chances @ levels.stars) | held.rating_scores(chances @ liked)
    return found


def ratings(train: pd.DataFrame, test: pd.DataFrame, seeds: int) -> pd.DataFrame:
    rest, validation = split(train, 0.2, seed=1)
    tuning, held, runs = _held_out(rest, validation), _held_out(train, test), []
    for seed in range(seeds):
        model = Recommender(seed=seed)
        taken = seconds(partial(model.fit, train), "cpu")
        runs.append(pd.concat([model.evaluate(test), score_table(_alone(model, held))]))
        runs[-1].loc["rbm", "fit seconds"] = taken
    by_model = pd.concat(runs).groupby("model", sort=False)
    peers = {"rbm, deviation over seeds": by_model.std().loc["rbm"].to_dict()}

    def add(name: str, peer: Callable[..., Scores], grid: Any, goal: str, sign: int = 1) -> None:
        best = _tuned(name, grid, lambda **settings: sign * peer(rest, tuning, **settings)[goal])
        peers[name] = peer(train, held, **best)

    if not held.table.implicit:
        add("SVD", rivals.svd, rivals.SVD_GRID, "rmse", -1)
        peers["SVD, untuned"] = rivals.svd(train, held)
    add("EASE", rivals.ease, rivals.EASE_GRID, f"ndcg@{TOP}")
    add("ALS", rivals.als, rivals.ALS_GRID, f"ndcg@{TOP}")
    return pd.concat([by_model.mean(), score_table(peers)])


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
    parser.add_argument("--seeds", type=int, default=3, help="fits of the recommender")
    parser.add_argument("--csv", type=Path, help="write the table there")
    options = parser.parse_args()
    if options.file.name.startswith("letter"):
        table = letter(options.file)
    elif options.test:
        table = ratings(read_ratings(options.file), read_ratings(options.test), options.seeds)
    else:
        table = ratings(*split(read_ratings(options.file), 0.2, seed=0), options.seeds)
    print(table.to_string(na_rep="", float_format="{:.4f}".format))
    if options.csv:
        table.to_csv(options.csv, float_format="%.4f")


if __name__ == "__main__":
    main()
