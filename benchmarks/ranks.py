"""Two ranks of one thread each, beside one such rank: an epoch's time, and the validation loss."""

import argparse
import statistics
import tempfile
from pathlib import Path

import pandas as pd
import torch
import torch.distributed as dist
import torch.multiprocessing

from benchmarks import machine
from benchmarks.scale import ITEMS, USERS_PER_MILLION
from benchmarks.training import generated_ratings
from shallow_ext import RBM, train_rbm


def _rank(rank: int, size: int, folder: Path, millions: int, epochs: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=size, rank=rank)
    ratings = generated_ratings(millions * USERS_PER_MILLION, ITEMS, millions * 10**6)
    held = torch.rand(ratings.nnz) < 0.01
    rbm, train = RBM(ITEMS, 100, missing_as=0), ratings.where(~held)
    history = train_rbm(rbm, train, validation=ratings.where(held), epochs=epochs, patience=epochs)
    if rank == 0:
        torch.save([tuple(epoch) for epoch in history], folder / "history")
    dist.destroy_process_group()


def _measure(size: int, millions: int, epochs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        torch.multiprocessing.spawn(_rank, (size, Path(name), millions, epochs), size)
        _, _, losses, seconds = zip(*torch.load(Path(name) / "history"), strict=True)
    figures = {"seconds": statistics.median(seconds), "first loss": losses[0], "loss": losses[-1]}
    return {"millions": millions, "ranks": size, "epochs": epochs} | figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[3, 10], help="of ratings")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--csv", type=Path, default=Path("benchmark.csv"))
    parser.add_argument("--commit", default="", help="to record in the CSV")
    options = parser.parse_args()
    table = pd.DataFrame(
        _measure(size, millions, options.epochs) for millions in options.millions for size in (1, 2)
    )
    table["× one rank"] = table.groupby("millions").seconds.transform("first") / table.seconds
    labels = {"machine": machine.describe("cpu"), "commit": options.commit}
    table.assign(**labels).to_csv(options.csv, index=False, float_format="%.5g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
