"""`shallow-ext rbf TABLE`."""

from argparse import Namespace

import numpy as np
import pandas as pd

from shallow_ext import read_table
from shallow_ext.cli.console import Console
from shallow_ext.fitting.models import Classifier, Regressor

_MOST_INTEGER_CLASSES = 30


def _task(y: pd.Series, asked: str | None) -> str:
    if y.dtype.kind not in "if":
        if asked == "regress":
            raise ValueError(f"--task regress needs numbers, but {y.name!r} holds text")
        return "classify"
    few = y.nunique() <= min(_MOST_INTEGER_CLASSES, max(len(y) // 2, 2))
    return asked or ("classify" if few and (y % 1 == 0).all() else "regress")


def _r2(y: pd.Series, predicted: np.ndarray) -> float:
    """As scikit-learn has it, also for a constant target."""
    error, variance = ((y - predicted) ** 2).mean(), y.var(ddof=0)
    return float(1 - error / variance if variance else error == 0)


def run(options: Namespace, out: Console) -> None:
    if options.target is None:
        raise ValueError("name the column to predict with --target")
    x = read_table(options.table, options.target, ignore=options.ignore, header=options.header)
    y = x.pop(x.columns[-1])
    task = _task(y, options.task)
    if task == "classify" and y.dtype.kind == "f":
        y = y.astype(np.int64 if (y % 1 == 0).all() else str)
    settings = {
        "kernel": options.kernel,
        "epochs": options.epochs,
        "random_state": options.seed,
        "device": options.device,
        "progress": None,
    }
    settings |= {"n_centers": options.centers} if options.centers else {}
    model = Classifier(**settings) if task == "classify" else Regressor(**settings)
    out.say(
        f"Learning to {task} {y.name!r} from {x.shape[1]} columns and {len(x):,} rows.",
        task=task,
        rows=len(x),
        features=list(x.columns),
    )
    held = np.random.default_rng(options.seed).permutation(len(x)) < int(
        options.test_share * len(x)
    )
    if held.sum() < 2 or y[~held].nunique() < 2:
        held[:] = False
    model.fit(x[~held], y[~held])
    if held.any():
        predicted = model.predict(x[held])
        if task == "classify":
            name, score = "accuracy", float((y[held] == predicted).mean())
            baseline = f" (the commonest class: {(y[held] == y[~held].mode()[0]).mean():.4f})"
        else:
            name, score, baseline = "r2", _r2(y[held], predicted), ""
        out.say(
            f"On {held.sum():,} held-out rows: {name} {score:.4f}{baseline}", test={name: score}
        )
    if options.plot:
        from shallow_ext.cli import plots

        plots.fitted_table(model, x, y, held, options.plot)
    if options.save:
        (model.fit(x, y) if held.any() else model).save(options.save, {"target": y.name})
        out.say(f"Saved the model, fitted to all rows, to {options.save}", saved=options.save)
