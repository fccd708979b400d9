"""`shallow-ext predict`: applies a saved model to the rows of a file."""

from argparse import Namespace

import pandas as pd

from shallow_ext import Recommender, read_table
from shallow_ext.cli.console import Console
from shallow_ext.cli.outputs import deliver
from shallow_ext.files import storage
from shallow_ext.files.ratings import read_pairs
from shallow_ext.fitting.models import Classifier, Regressor, load_any
from shallow_ext.recommender.model import KIND


def _liked(options: Namespace) -> pd.DataFrame:
    pairs = read_pairs(options.table, user=options.user_column, item=options.item_column)
    return pairs.assign(probability=Recommender.load(options.model, options.device).predict(pairs))


def _targets(options: Namespace) -> pd.DataFrame:
    model = load_any(options.model, options.device, Classifier, Regressor)
    names = list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    table = read_table(options.table, features=names, ignore=options.ignore, header=options.header)
    if isinstance(model, Classifier):
        chances = model.predict_proba(table)
        return pd.DataFrame(
            {"prediction": model.classes_[chances.argmax(1)], "probability": chances.max(1)}
        )
    values = pd.DataFrame(model.predict(table))
    return (
        values.add_prefix("prediction_")
        if values.shape[1] > 1
        else values.set_axis(["prediction"], axis=1)
    )


def run(options: Namespace, out: Console) -> None:
    predictions = _liked(options) if storage.kind_of(options.model) == KIND else _targets(options)
    deliver(options, out, "predictions", predictions)
