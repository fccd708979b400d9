"""`shallow-ext update`."""

from argparse import Namespace

from shallow_ext import Recommender
from shallow_ext.cli.console import Console
from shallow_ext.cli.rbm import ratings_in


def run(options: Namespace, out: Console) -> None:
    model = Recommender.load(options.model, options.device)
    frame = ratings_in(options.table, options, model.implicit_)
    model.update(frame).save(options.save)
    text = f"Added {len(frame):,} rows, and saved the model to {options.save}"
    out.say(text, rows=len(frame), saved=options.save)
