"""How good a generative model the default recipes learn, beside other libraries.

It needs SHALLOW_EXT_DATA. docs/performance.md gives the method.
"""

import argparse
import gzip
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.neural_network import BernoulliRBM
from torch import Tensor

from benchmarks import machine
from shallow_ext import RBM, train_rbm

EPOCHS = 20
Trainer = Callable[..., RBM]


def grey_digits(folder: Path) -> Tensor:
    pixels = gzip.decompress((folder / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    return torch.tensor(np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784)) / 255


def sequences(folder: Path) -> Tensor:
    lines = (folder / "ww-domain/alignment.fasta").read_bytes().split()
    letters = torch.tensor([list(line) for line in lines if not line.startswith(b">")])
    return letters.unique(return_inverse=True)[1].float()


def pair_correlations(v: Tensor, states: int | None) -> Tensor:
    """The connected ones, between different units."""
    inputs = torch.nn.functional.one_hot(v.long(), states).flatten(1) if states else v
    units = torch.arange(inputs.shape[1]) // (states or 1)
    return inputs.double().t().cov()[units[:, None] < units]


def _ours(model: Callable[[], RBM], v: Tensor, **settings: Any) -> RBM:
    train_rbm(rbm := model(), v, epochs=EPOCHS, progress=False, **settings)
    return rbm


def _holding(rbm: RBM, W: Any, a: Any, b: Any) -> RBM:
    """A peer's weights in our model, so that one method scores them all."""
    given = {"W": W, "a": a[None], "b": b[None]}
    rbm.load_state_dict({name: torch.as_tensor(value) for name, value in given.items()})
    return rbm


def _scikit_learn(model: Callable[[], RBM], v: Tensor, rate: float, batch: int) -> RBM:
    rbm = model()
    peer = BernoulliRBM(rbm.nh, learning_rate=rate, batch_size=batch, n_iter=EPOCHS).fit(v.numpy())
    return _holding(rbm, peer.components_, peer.intercept_hidden_, peer.intercept_visible_)


@torch.no_grad()
def _rbms(model: Callable[[], RBM], v: Tensor, rate: float, batch: int) -> RBM:
    """The loop of its `train`, less the files that it writes."""
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.potts_bernoulli.utils import ensure_zero_sum_gauge
    from rbms.training.pcd import fit_batch_pcd

    rbm, data = model(), SimpleNamespace(data=v, weights=torch.ones(len(v)))
    peer = (PBRBM if rbm.states else BBRBM).init_parameters(rbm.nh, data, v.device, v.dtype)
    chains, optimizer = (
        peer.init_chains(batch),
        torch.optim.SGD(peer.parameters(), rate, maximize=True),
    )
    for parameter in peer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for rows in torch.randint(len(v), (EPOCHS * len(v) // batch, batch)):
        optimizer.zero_grad(set_to_none=False)
        chains, _ = fit_batch_pcd((v[rows], data.weights[rows]), chains, peer, 10, 1.0)
        optimizer.step()
        if rbm.states:
            ensure_zero_sum_gauge(peer)
    return _holding(rbm, peer.weight_matrix.movedim(-1, 0), peer.hbias, peer.vbias)


def _tuned(train: Trainer, grid: list[tuple[float, int]], v: Tensor) -> dict[str, Any]:
    """The rate and batch size with the best likelihood on a ninth of the training rows."""

    def score(setting: tuple[float, int]) -> float:
        rbm = train(v[len(v) // 9 :], *setting)
        return rbm.log_likelihood(v[: len(v) // 9], rbm.estimate_log_partition(3000)).mean().item()

    return dict(zip(("rate", "batch"), max(grid, key=score), strict=True))


def _rows(
    name: str, model: Callable[[], RBM], v: Tensor, seeds: int, peers: bool
) -> Iterator[dict[str, Any]]:
    v = v[torch.randperm(len(v))]
    train, test = v[len(v) // 10 :], v[: len(v) // 10]
    trainers: list[tuple[str, Trainer, dict[str, Any]]] = [("shallow_ext", _ours, {})] * seeds
    kind, rates = model().visible, (0.01, 0.03, 0.1, 0.3)
    if peers and kind == "binary":
        grid = [(rate, batch) for rate in rates[:3] for batch in (10, 50)]
        trainers.append(
            ("scikit-learn", _scikit_learn, _tuned(partial(_scikit_learn, model), grid, train))
        )
    if peers and kind != "gaussian" and importlib.util.find_spec("rbms"):
        grid = [(rate, 100) for rate in (*rates[1:], 1.0)]
        trainers.append(("rbms", _rbms, _tuned(partial(_rbms, model), grid, train)))
    for runner, trainer, settings in trainers:
        start = time.perf_counter()
        rbm = trainer(model, train, **settings)
        seconds, estimate = time.perf_counter() - start, rbm.estimate_log_partition(20_000)
        both = [pair_correlations(rows, rbm.states) for rows in (train, rbm.sample(4000))]
        sigmas = torch.tensor(torch.nan) if rbm.log_sigma is None else rbm.log_sigma.detach().exp()
        yield {
            "data": name,
            "runner": runner,
            "settings": " ".join(f"{key}={value}" for key, value in settings.items()),
            "seconds": seconds,
            "log-likelihood": rbm.log_likelihood(test, estimate).mean().item(),
            "error": estimate.error.item(),
            "r": torch.stack(both).corrcoef()[0, 1].item(),
            "least width": sigmas.min().item(),
            "greatest width": sigmas.max().item(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generative", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only", default="", help="run the data sets whose name holds this text")
    parser.add_argument("--csv", type=Path, default=Path("benchmark.csv"))
    parser.add_argument("--commit", default="", help="to record in the CSV")
    options, folder = parser.parse_args(), Path(os.environ["SHALLOW_EXT_DATA"])
    torch.manual_seed(0)
    grey = grey_digits(folder)
    jobs = [
        ("binary MNIST", partial(RBM, 784, 200, missing_as=None), grey.bernoulli()),
        ("WW domain", partial(RBM, 31, 100, visible="categorical", states=21), sequences(folder)),
        ("grey MNIST", partial(RBM, 784, 200, visible="gaussian"), grey),
    ]
    rows, labels = [], {"machine": machine.describe("cpu"), "commit": options.commit}
    for job in (job for job in jobs if options.only in job[0]):
        for row in _rows(*job, options.seeds, not options.no_peers):
            rows.append(row)
            pd.DataFrame(rows).assign(**labels).to_csv(
                options.csv, index=False, float_format="%.4g"
            )
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
