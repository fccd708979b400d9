"""Trains a recommender's models, in one process or side by side in several."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tqdm import tqdm

from shallow_ext.recommender.masked import usual_epochs
from shallow_ext.recommender.parts import Parts
from shallow_ext.recommender.ranking import Ranking
from shallow_ext.recommender.ranking_rbm import RankingRBM
from shallow_ext.recommender.stars import Stars
from shallow_ext.recommender.table import Table
from shallow_ext.training import Epoch
from shallow_ext.training.checkpoint import digest
from shallow_ext.training.group import ProcessGroup

# Takes a model's losses as they come, and their number.
Follower = Callable[[Iterator[float], int], None]


def _stars(table: Table, options: Any, follow: Follower) -> Stars:
    assert table.threshold is not None
    model = Stars.sized(table.stars, table.threshold, options.hidden)
    epochs = options.epochs or usual_epochs(table.stars.nnz, 30)
    generator = torch.Generator().manual_seed(options.seed)
    follow(model.fit(table.stars, epochs, generator, options.device), epochs)
    return model


def _ranking(table: Table, options: Any, follow: Follower) -> Ranking:
    likes = table.stars.where(table.meaning.liked(table.stars.values))
    likes.values.fill_(1)
    model = RankingRBM(likes, options.ranking_hidden)
    epochs = options.ranking_epochs or usual_epochs(table.stars.nnz, 20)
    generator = torch.Generator().manual_seed(options.seed)
    follow(model.to(options.device).fit(likes, epochs, generator), epochs)
    return model.cpu().ranking(likes)


def fitted(table: Table, options: Any, on_epoch: Callable[[str, Epoch], object]) -> Parts:
    """`options` is the Recommender. Every process ends with the same models, on the CPU."""
    jobs: dict[str, Callable[..., Any]] = {"preference": _stars, "ranking": _ranking}
    if table.implicit:
        del jobs["preference"]
    group = ProcessGroup(options.device)
    if group.size > 1:
        sizes = options.hidden, options.epochs, options.ranking_hidden, options.ranking_epochs
        group.require_same("the settings", f"{sizes} {table.meaning}")
        advice = "; give every rank the same ratings in the same order"
        group.require_same("the ratings", digest([table.seen]).hex(), advice)
    no_bar = group.hides_bar(options.progress)

    def run(name: str) -> tuple[Any, list[Epoch]]:
        history: list[Epoch] = []

        def follow(losses: Iterator[float], epochs: int) -> None:
            start = time.perf_counter()
            for loss in tqdm(losses, name, epochs, leave=False, unit="epoch", disable=no_bar):
                history.append(Epoch(len(history) + 1, loss, None, time.perf_counter() - start))
                on_epoch(name, history[-1])
                start = time.perf_counter()

        return jobs[name](table, options, follow), history

    owners = {name: number % group.size for number, name in enumerate(jobs)}
    own, models = {name: run(name) for name in jobs if owners[name] == group.rank}, {}
    for name, owner in owners.items():
        models[name], history = group.from_rank(owner, own.get(name, (None, [])))
        for epoch in () if name in own else history:
            on_epoch(name, epoch)
    return Parts(table, models.get("preference"), models["ranking"])
