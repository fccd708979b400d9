"""The jobs of test_distributed.py, for one process or, under torchrun, for each of two."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.distributed as dist

# DistributedDataParallel would import this later, and its default arguments would then hold the
# process group for good. The group's threads can abort a process that exits while they live.
import torch.distributed.nn
from torch.nn.parallel import DistributedDataParallel

from shallow_ext import RBM, Ratings, RBFNet, Recommender
from shallow_ext.generated import long_tail_ratings
from shallow_ext.training import train_rbm


def ratings(seed):
    random = torch.Generator().manual_seed(seed)
    liked, chance = torch.rand(2, 23, 60, generator=random)
    return Ratings.from_dense(liked.round().masked_fill(chance > 0.15, -1))


def trained(rank, rows=slice(None), model=(), validate=False, **options):
    torch.manual_seed(rank)  # the first rank's start and seed must win
    rbm = RBM(60, 7, **dict(model or {"missing_as": 0}))
    if validate:
        options["validation"] = ratings(2)[rows]
    history = train_rbm(rbm, ratings(1)[rows], **{"epochs": 4, "batch_size": 5} | options)
    return rbm.state_dict(), [list(epoch[:2]) for epoch in history]


def wrapped_gradients(rank, size):
    torch.manual_seed(0)
    net, rbm, x = RBFNet(3, 9, 2), RBM(60, 7, conditional=True), torch.rand(22, 3)
    rows = torch.arange(22).chunk(size)[rank]
    wrap = DistributedDataParallel if size > 1 else lambda module: module
    wrapped_net, wrapped_rbm, v0 = wrap(net), wrap(rbm), ratings(1)[rows]
    for _ in range(2):
        wrapped_net(x[rows]).square().mean().backward()
        vk = rbm.gibbs(v0, row_ids=rows).vk
        (wrapped_rbm(v0, free_energy=True) - wrapped_rbm(vk, free_energy=True)).mean().backward()
    return [parameter.grad for parameter in (*net.parameters(), *rbm.parameters())]


def refusals(rank):
    """What every rank is told when they do not agree."""
    frame = pd.DataFrame(long_tail_ratings(40, 30, 400, seed=0)).sample(frac=1, random_state=rank)
    for job in [
        lambda: trained(rank, torch.arange(23).roll(rank)),
        lambda: Recommender().fit(frame),
        lambda: trained(rank, rate=0.01 + rank),
    ]:
        with pytest.raises(ValueError, match="the processes differ in"):
            job()


def learned(kind, rows=slice(None), **options):
    """The loss on held-out entries, after enough ratings that the ranks average within an epoch."""
    torch.manual_seed(0)
    rbm = RBM(40, 8, **{"missing_as": 0} if kind == "binary" else {"visible": kind})
    columns = long_tail_ratings(20_000, 40, 250_000, seed=0)
    values = columns["rating"] >= 3 if kind == "binary" else columns["rating"] - 3
    table = Ratings.from_triples(columns["user"], columns["item"], values, (20_000, 40), kind)
    held = torch.rand(table.nnz) < 0.1
    train, validation = table.where(~held)[rows], table.where(held)[rows]
    history = train_rbm(rbm, train, validation=validation, epochs=3, k=1, anneal=True, **options)
    return history[-1].validation_loss


def like_one_process(rank, size):
    uneven = slice(None) if size == 1 else slice(3000, None) if rank else slice(3000)
    losses = [learned("binary"), learned("binary", uneven, sharded=True), learned("gaussian")]
    return losses, wrapped_gradients(rank, size)


def repeatable(folder, rank, stops):
    def share(cut):
        return slice(cut, None) if rank else slice(cut)

    resumed = {}
    for name, model in {
        "binary": (),
        "categorical": {"visible": "categorical", "states": 2},
    }.items():
        options = {"persistent": True, "anneal": False, "checkpoint": folder / f"{name}{stops}"}
        if stops:
            trained(rank, model=model, epochs=2, **options)
        resumed[name] = trained(rank, model=model, **options)
    return resumed | {
        "split by the trainer": trained(
            rank, model={"conditional": True, "missing_as": 0}, validate=True
        ),
        "uneven shards": trained(rank, share(3), {"missing_as": -1}, True, sharded=True, k=2),
        "an empty shard": trained(rank, share(0), sharded=True),
        "implicit": trained(rank, implicit=True),
    }


if __name__ == "__main__":
    dist.init_process_group("gloo")
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    found = like_one_process(rank, 2), *(repeatable(folder, rank, stops) for stops in (False, True))
    torch.save(found, folder / f"rank{rank}")
    refusals(rank)
    dist.destroy_process_group()
