"""`shallow-ext demo`."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pandas as pd
import torch

from shallow_ext import RBM, Ratings, RBFNet, Recommender, functional, reference
from shallow_ext.cli import classic
from shallow_ext.cli.console import Console
from shallow_ext.cli.rbm import split
from shallow_ext.generated import long_tail_ratings


def _milliseconds(job: Callable[[ModuleType], Any], module: ModuleType, device: str) -> float:
    """The median call of a tenth of a second's, and of at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        start = time.perf_counter()
        job(module)
        if torch.device(device).type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def _speeds(frame: pd.DataFrame, device: str) -> pd.DataFrame:
    net, x = RBFNet(3, 512, 1, device=device), torch.rand(4096, 3, device=device)
    grad = torch.randn(4096, 512, device=device)
    weights = list(net.parameters())
    ratings = Ratings.from_triples(frame["user"], frame["item"], frame["rating"] >= 3, (1000, 1700))
    v0, rbm = ratings[:100].to_dense().to(device), RBM(1700, 100, device=device)
    jobs: dict[str, Callable[[ModuleType], Any]] = {
        "rbf, forward + backward, 4096 x 512 x 3": lambda module: torch.autograd.grad(
            module.rbf(x, *weights[:2]), weights[:2], grad
        ),
        "rbf_linear, forward + backward, the same": lambda module: torch.autograd.grad(
            module.rbf_linear(x, *weights).sum(), weights
        ),
        "gibbs, k = 10, 100 users x 1700 items": lambda module: module.gibbs(
            v0, *rbm.weights(), 10
        ),
    }
    times = [
        (name, _milliseconds(job, functional, device), _milliseconds(job, reference, device))
        for name, job in jobs.items()
    ]
    table = pd.DataFrame(times, columns=["work", "fused ms", "reference ms"])
    return table.assign(**{"speed-up": table["reference ms"] / table["fused ms"]})


def run(options: Namespace, out: Console) -> None:
    out.say("All data in this demo is generated.\n\n1. An RBF network", generated=True)
    classic.train(options, out)

    frame = pd.DataFrame(long_tail_ratings(1000, 1700, 100_000, options.seed))
    train, test = split(frame, 0.2, options.seed)
    out.say(f"\n2. An RBM recommender, trained on {len(train):,} generated ratings")
    model = Recommender(seed=options.seed, device=options.device).fit(train)
    out.table("scores", model.evaluate(test).reset_index())

    out.say(f"\n3. This machine's speed-up over the pure-torch reference, on {options.device}")
    out.table("speeds", _speeds(frame, options.device), digits=2)
