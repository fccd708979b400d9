"""`shallow-ext predict`: applies a saved model to the rows of a file."""

import warnings
from argparse import Namespace

import numpy as np
import pandas as pd

from shallow_ext import Recommender
from shallow_ext._core.tensors import blocks
from shallow_ext.cli.console import Console
from shallow_ext.cli.features import features_for
from shallow_ext.cli.outputs import deliver
from shallow_ext.estimators import RBFClassifier, load_rbf
from shallow_ext.estimators.fitting.rows import MOST_OUTPUTS
from shallow_ext.files import storage
from shallow_ext.files.ratings import read_pairs
from shallow_ext.recommender.model import KIND


def _liked(options: Namespace) -> pd.DataFrame:
    columns = {"user": options.user_column, "item": options.item_column}
    pairs = read_pairs(options.table, **columns, header=options.header)
    model = Recommender.load(options.model, options.device)
    ratings = {"rating": model.predict_rating(pairs)} if model.predicts_ratings else {}
    return pairs.assign(probability=model.predict(pairs), **ratings)


def _targets(options: Namespace) -> pd.DataFrame:
    model = load_rbf(options.model, options.device)
    table = features_for(options, model)
    if unknown := model.encoding_.unknowns(table.rename(columns=str)):
        warnings.warn(f"rows in none of the model's categories, by column: {unknown}", stacklevel=1)
    if isinstance(model, RBFClassifier):
        rows = blocks(len(table), len(model.classes_), MOST_OUTPUTS)
        chances = (model.predict_proba(table.iloc[block]) for block in rows)
        best, most = map(
            np.concatenate, zip(*((c.argmax(1), c.max(1)) for c in chances), strict=True)
        )
        return pd.DataFrame({"prediction": model.classes_[best], "probability": most})
    values = pd.DataFrame(model.predict(table))
    return (
        values.add_prefix("prediction_")
        if values.shape[1] > 1
        else values.set_axis(["prediction"], axis=1)
    )


def run(options: Namespace, out: Console) -> None:
    predictions = _liked(options) if storage.kind_of(options.model) == KIND else _targets(options)
    deliver(options, out, "predictions", predictions)
