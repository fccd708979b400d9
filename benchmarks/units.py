"""Long chains of a trained binary RBM, and the chains of Gaussian and categorical units."""

import importlib.util
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.generative import grey_digits
from benchmarks.harness import OURS, Case, compiled, graphed
from benchmarks.peers import rbm as peers
from shallow_ext import RBM, train_rbm


def _digits() -> tuple[str, Tensor]:
    if "SHALLOW_EXT_DATA" in os.environ:
        return "MNIST", grey_digits(Path(os.environ["SHALLOW_EXT_DATA"])).bernoulli()
    patterns = (torch.rand(100, 784) < 0.13).float().clamp(0.02, 0.7)
    return "generated patterns", patterns[torch.arange(10_000) % 100].bernoulli()


def _case(
    work: str, shape: str, rbm: RBM, v0: Tensor, k: int, step: peers.Step, target: float | None
) -> Case:
    weights = [weight.detach() for weight in rbm.weights()]
    runners = {
        OURS: partial(rbm.gibbs, v0, k),
        "dense": partial(peers.chain_of, step, v0, weights, k),
        "compiled dense": partial(peers.chain_of, compiled(step), v0, weights, k),
    }
    if v0.is_cuda:
        runners["compiled, graphed dense"] = graphed(runners["compiled dense"])
    if importlib.util.find_spec("jax"):
        from benchmarks.peers import jax_rbm

        runners["JAX"] = jax_rbm.looped(rbm.visible, v0, weights, k)
    want = rbm(v0).detach()
    return Case(
        f"gibbs, {work}, k = {k}",
        shape,
        runners,
        lambda result: (torch.from_dlpack(result[1]) - want).abs().max().item(),
        target,
        flops=2 * len(v0) * rbm.W.numel() * (k if rbm.states else 2 * k + 1) * (work != "trained"),
    )


def cases(device: str) -> Iterator[Case]:
    name, digits = _digits()
    for rows, hidden, k, target in [(200, 200, 100, 4), (333, 131, 37, None)]:  # and a control
        rbm = RBM(784, hidden, missing_as=None, device=device)
        train_rbm(rbm, digits[:9000], epochs=5, progress=False)
        shape = f"{rows} × 784, {hidden} hidden, {name}"
        yield _case("trained", shape, rbm, digits[-rows:].to(device), k, peers.binary_step, target)

    target = 2 if device == "cuda" else 3
    for rows, visible, states, hidden in [
        (200, 784, 0, 200),
        (333, 101, 0, 57),
        (500, 31, 21, 100),
        (177, 113, 5, 67),
    ]:
        kind = "categorical" if states else "gaussian"
        rbm = RBM(visible, hidden, visible=kind, states=states or None, device=device)
        torch.nn.init.normal_(rbm.W, 0, 1 / visible**0.5)
        v0 = torch.randint(states or 2, (rows, visible), device=device).float()
        shape = f"{rows} × {visible}{f' × {states} states' if states else ''}, {hidden} hidden"
        yield _case(
            kind,
            shape,
            rbm,
            v0,
            10,
            peers.categorical_step if states else peers.gaussian_step,
            target,
        )
