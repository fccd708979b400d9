"""The time to a given error on two real jobs: fitting an image, and solving a Poisson problem."""

import argparse
import copy
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.cbook
import matplotlib.image
import pandas as pd
import torch
from torch import Tensor

from benchmarks import machine
from benchmarks.harness import OURS, compiled
from benchmarks.peers import rbf as peers
from benchmarks.report import as_text
from benchmarks.second_order import laplacian
from shallow_ext import RBFNet

SIDE, GAUSSIANS, DECIBELS = 512, 20_000, 32
POISSON_ERROR = 1e-3
# A way to evaluate a network, and a fit that uses it and yields its error after each step.
Model = Callable[[RBFNet, Tensor], Tensor]
Fit = Callable[[Model], Iterator[float]]


def _in_torch(net: RBFNet, x: Tensor) -> Tensor:
    return net.linear(peers.product(x, net.rbf.centers, net.rbf.sigmas))


def _window_terms(centers: Tensor, sigmas: Tensor, weight: Tensor, offsets: Tensor) -> Any:
    places = centers.detach().round()[:, None] + offsets
    values = (((places - centers[:, None]) / sigmas[:, None]).square().sum(2) / -2).exp()
    inside = ((places >= 0) & (places < SIDE)).all(2)
    pixels = (places[..., 0] * SIDE + places[..., 1]).long() * inside
    return pixels.flatten(), (weight[..., None] * (values * inside)).flatten(1)


def _in_windows(terms: Callable[..., Any], reach: int, net: RBFNet, x: Tensor) -> Tensor:
    """As splatting does it: each Gaussian is cut off at a square of pixels around it."""
    steps = torch.arange(-reach, reach + 1, device=x.device)
    given = net.rbf.centers, net.rbf.sigmas, net.linear.weight, torch.cartesian_prod(steps, steps)
    pixels, values = terms(*given)
    return x.new_zeros(3, len(x)).index_add(1, pixels, values).t() + net.linear.bias


def image_fit(device: str) -> Fit:
    """Its error is the mean square. Places are in pixels."""
    photo = matplotlib.image.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg"))
    colours = torch.tensor(photo[:SIDE, :SIDE] / 255, dtype=torch.float32, device=device).view(
        -1, 3
    )
    pixels = torch.cartesian_prod(*[torch.arange(float(SIDE), device=device)] * 2)
    start = RBFNet(2, GAUSSIANS, 3, widths="feature", device=device)
    with torch.no_grad():
        places = torch.quasirandom.SobolEngine(2).draw(GAUSSIANS).to(device) * (SIDE - 1)
        start.rbf.centers.copy_(places)
        start.rbf.sigmas.fill_(0.6 * SIDE / GAUSSIANS**0.5)
        start.linear.weight.zero_()
        start.linear.bias.copy_(colours.mean(0))

    def fit(model: Model) -> Iterator[float]:
        net = copy.deepcopy(start)
        groups = [{"params": net.rbf.parameters(), "lr": 0.1}, {"params": net.linear.weight}]
        optimizer = torch.optim.Adam(groups, 0.03, (0.8, 0.95), fused=True)
        while True:
            optimizer.zero_grad()
            (loss := (model(net, pixels) - colours).square().mean()).backward()
            optimizer.step()
            yield loss.item()

    return fit


def poisson_fit(device: str) -> Fit:
    """-Δu = f on the unit square. Its error is the relative one in u, at other points."""

    def solution(x: Tensor) -> Tensor:
        return (2 * math.pi * x).sin().prod(1)

    inside, others = (torch.rand(4096, 2, device=device) for _ in range(2))
    edge = torch.rand(512, 2, device=device)
    edge[::2, 0], edge[1::2, 1] = edge[::2, 0].round(), edge[1::2, 1].round()
    source, want = 8 * math.pi**2 * solution(inside), solution(others)
    start = RBFNet(2, 23**2, 1, device=device)
    with torch.no_grad():
        start.rbf.centers.copy_(torch.cartesian_prod(*[torch.linspace(-0.2, 1.2, 23)] * 2))
        start.rbf.sigmas.fill_(0.1)
        start.linear.weight.zero_()

    def fit(model: Model) -> Iterator[float]:
        net, x = copy.deepcopy(start), inside.clone().requires_grad_()
        parameters = list(net.parameters())
        optimizer = torch.optim.LBFGS(
            parameters, max_iter=10, history_size=10, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            residual = laplacian(model(net, x), x) + source
            total = residual.square().mean() + 1e4 * model(net, edge).square().mean()
            total.backward(inputs=parameters)
            return total

        while True:
            optimizer.step(loss)
            with torch.no_grad():
                error = (model(net, others)[:, 0] - want).norm() / want.norm()
            yield error.item()

    return fit


def _time_to(goal: float, fit: Fit, model: Model, limit: float) -> dict[str, float]:
    next(fit(model))  # compiles, if it has to
    start = time.perf_counter()
    for steps, error in enumerate(fit(model), 1):  # noqa: B007
        if error <= goal or time.perf_counter() - start > limit:
            break
    return {"seconds": time.perf_counter() - start, "steps": steps, "error": error, "goal": goal}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fits", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each fit")
    parser.add_argument("--csv", type=Path, default=Path("benchmark.csv"))
    parser.add_argument("--commit", default="", help="to record in the CSV")
    options = parser.parse_args()
    torch.manual_seed(0)
    windows = {
        f"{name} windows of ±{reach}": partial(_in_windows, terms, reach)
        for name, terms in [("eager", _window_terms), ("compiled", compiled(_window_terms))]
        for reach in (5, 7, 10)
    }
    jobs: list[tuple[str, Fit, float, dict[str, Model]]] = [
        ("image", image_fit(options.device), 10 ** (-DECIBELS / 10), {**windows}),
        ("Poisson", poisson_fit(options.device), POISSON_ERROR, {"product": _in_torch}),
    ]
    rows = [
        {"job": job, "runner": runner} | _time_to(goal, fit, model, options.limit)
        for job, fit, goal, others in jobs
        for runner, model in ({OURS: RBFNet.forward} | others).items()
    ]
    table = pd.DataFrame(rows)
    labels = {"machine": machine.describe(options.device), "commit": options.commit}
    table.assign(**labels).to_csv(options.csv, index=False, float_format="%.4g")
    print(as_text(table))


if __name__ == "__main__":
    main()
