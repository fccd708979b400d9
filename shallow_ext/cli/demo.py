"""`shallow-ext demo`."""

from argparse import Namespace

import pandas as pd
import torch

from shallow_ext import Ratings, Recommender
from shallow_ext._core.library import use_kernels
from shallow_ext.cli import classic, trials
from shallow_ext.cli.console import Console
from shallow_ext.cli.rbm import split
from shallow_ext.generated import long_tail_ratings


def _try_kernels(frame: pd.DataFrame, device: str, out: Console) -> None:
    if not use_kernels(torch.ones(1, device=device)):
        return out.say(f"\n3. There are no kernels for {device}, so the pure-torch reference runs")
    out.say(f"\n3. The kernels on {device}, beside the pure-torch reference")
    ratings = Ratings.from_triples(frame["user"], frame["item"], frame["rating"] >= 3, (1000, 1700))
    table = trials.compare(ratings[:100], device)
    out.table("speeds", table, digits=2)
    if wrong := table.work[~(table.error <= trials.MOST_ERROR)].tolist():
        raise ArithmeticError(
            f"the kernels give WRONG RESULTS on {device}, so do not use them there. "
            f"Off by more than {trials.MOST_ERROR:g} against float64: {'; '.join(wrong)}"
        )
    return None


def run(options: Namespace, out: Console) -> None:
    out.say("All data in this demo is generated.\n\n1. An RBF network", generated=True)
    classic.train(options, out)

    frame = pd.DataFrame(long_tail_ratings(1000, 1700, 100_000, options.seed))
    train, test = split(frame, 0.2, options.seed)
    test = test[test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
    out.say(f"\n2. An RBM recommender, trained on {len(train):,} generated ratings")
    model = Recommender(seed=options.seed, device=options.device).fit(train)
    out.table("scores", model.evaluate(test).reset_index())

    _try_kernels(frame, options.device, out)
