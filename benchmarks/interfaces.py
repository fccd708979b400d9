"""Layers, estimators and readers, timed as users call them."""

import dataclasses
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from sklearn import cluster, datasets, neural_network, svm
from torch.nn.functional import softplus

from benchmarks.harness import OURS, Case
from benchmarks.peers import rbf as rbf_peers
from benchmarks.peers import rbm as rbm_peers
from benchmarks.training import generated_ratings
from shallow_ext import RBF, RBM, RBFNet, estimators, read_ratings, read_table
from shallow_ext.generated import long_tail_ratings


def _net_step(device: str, rows: int, centers: int, features: int, outputs: int) -> Case:
    net, x = (
        RBFNet(features, centers, outputs, device=device),
        torch.rand(rows, features, device=device),
    )
    weights = list(net.parameters())
    forwards = {
        name: partial(peer, x, *weights)
        for name, peer in rbf_peers.networks(rows * centers * features).items()
    }
    runners = {
        name: lambda forward=forward: torch.autograd.grad(forward().square().mean(), weights)
        for name, forward in {OURS: partial(net, x), **forwards}.items()
    }
    return Case("RBFNet step", f"N {rows}, K {centers}, D {features}, C {outputs}", runners)


def _rbm_methods(device: str, users: int) -> Iterator[Case]:
    v = generated_ratings(943, 1682, 80_000)[:users].to_dense().to(device)
    rbm = RBM(1682, 100, device=device).requires_grad_(False)
    W, a, b = rbm.weights()
    vk, ph0, phk = rbm.gibbs(v)
    shape = f"{users} × 1682, 100 hidden"

    def draw(inputs: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return rbm_peers.draw(torch.addmm(bias, inputs, weights).sigmoid_())

    yield Case(
        "RBM.sample_h", shape, {OURS: partial(rbm.sample_h, v), "dense": partial(draw, v, W.t(), a)}
    )
    yield Case(
        "RBM.sample_v", shape, {OURS: partial(rbm.sample_v, ph0), "dense": partial(draw, ph0, W, b)}
    )
    textbook = partial(
        rbm_peers.textbook_update, W.contiguous(), a.clone(), b.clone(), v, vk, ph0, phk
    )
    yield Case(
        "RBM.train", shape, {OURS: partial(rbm.train, v, vk, ph0, phk), "textbook": textbook}
    )


def _rbm_energies(device: str, users: int) -> Iterator[Case]:
    v = generated_ratings(943, 1682, 80_000)[:users].to_dense().to(device)
    rbm, shape = RBM(1682, 100, device=device), f"{users} × 1682, 100 hidden"
    W, a, b = weights = rbm.weights()

    def free_energy(v: torch.Tensor) -> torch.Tensor:
        return -(v.clamp_min(0) @ b[0]) - softplus(torch.addmm(a, v, W.t())).sum(1)

    forwards = {OURS: partial(rbm, v), "dense": lambda: torch.addmm(a, v, W.t()).sigmoid_()}
    yield Case("RBM.forward", shape, {name: torch.no_grad()(f) for name, f in forwards.items()})
    steps = {
        name: lambda f=f: torch.autograd.grad(f(v).sum(), weights)
        for name, f in {OURS: rbm.free_energy, "dense": free_energy}.items()
    }
    yield Case("RBM.free_energy step", shape, steps)


def _readers(folder: Path) -> Iterator[Case]:
    """pandas is told the layout, and checks nothing."""
    ratings = (
        pd.DataFrame(long_tail_ratings(6040, 3700, 10**6, 0)).astype(int).assign(time=978300760)
    )
    lines = ratings.to_csv(header=False, index=False)
    table = pd.DataFrame(torch.rand(50_000, 20).double().numpy()).to_csv(header=False, index=False)
    for ours, shape, text, options in [
        (
            read_ratings,
            "a million :: lines",
            lines.replace(",", "::"),
            {"sep": "::", "engine": "python"},
        ),
        (read_ratings, "a million CSV lines", lines, {}),
        (read_table, "50000 × 20", table, {}),
    ]:
        (path := folder / "file").write_text(text)
        by_pandas = partial(pd.read_csv, path, header=None, **options)
        yield Case(ours.__name__, shape, {OURS: partial(ours, path), "pandas": by_pandas})


def _estimators() -> Iterator[Case]:
    for ours, theirs, (x, y) in [
        (estimators.RBFClassifier, svm.SVC, datasets.load_digits(return_X_y=True)),
        (
            estimators.RBFRegressor,
            svm.SVR,
            datasets.make_friedman1(10_000, noise=1, random_state=0),
        ),
    ]:
        models, shape = (
            {OURS: ours().fit(x, y), theirs.__name__: theirs().fit(x, y)},
            "{} × {}".format(*x.shape),
        )
        yield Case(
            f"{ours.__name__}.fit", shape, {n: partial(m.fit, x, y) for n, m in models.items()}
        )
        yield Case(
            f"{ours.__name__}.predict", shape, {n: partial(m.predict, x) for n, m in models.items()}
        )
    x = (torch.rand(5000, 784) < 0.13).float().numpy()
    rbms = {
        n: m.BernoulliRBM(n_iter=0).fit(x)
        for n, m in [(OURS, estimators), ("scikit-learn", neural_network)]
    }
    for method in ("transform", "gibbs"):
        yield Case(
            f"BernoulliRBM.{method}",
            "5000 × 784",
            {n: partial(getattr(m, method), x) for n, m in rbms.items()},
        )
    points = torch.randn(20_000, 8)
    kmeans = partial(cluster.KMeans(300, max_iter=10).fit, points.numpy())
    yield Case(
        "RBF.init_from",
        "N 20000, K 300, D 8",
        {OURS: partial(RBF(8, 300).init_from, points), "KMeans": kmeans},
    )


def cases(device: str) -> Iterator[Case]:
    for sizes in [(4, 3, 2, 3), (64, 100, 784, 10), (256, 500, 20, 1000)]:
        yield _net_step(device, *sizes)
    for users in (1, 100):
        yield from _rbm_methods(device, users)
        yield from _rbm_energies(device, users)
    if device == "cpu":
        yield from (dataclasses.replace(case, pause=0.2) for case in _estimators())
        with tempfile.TemporaryDirectory() as folder:
            yield from _readers(Path(folder))
