"""Training steps whose loss holds derivatives of an RBF network."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import rbf
from benchmarks.harness import OURS, Case
from benchmarks.peers import rbf as peers
from shallow_ext import functional

# From the network's outputs, x and the parameters
Loss = Callable[[Tensor, Tensor, list[Tensor]], Tensor]


def _slopes(values: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(values.sum(), x, create_graph=True)[0]


def laplacian(values: Tensor, x: Tensor) -> Tensor:
    return sum(_slopes(column, x)[:, d] for d, column in enumerate(_slopes(values, x).t()))


def _hessian_product(values: Tensor, parameters: list[Tensor]) -> Tensor:
    slopes = torch.autograd.grad(values.square().mean(), parameters, create_graph=True)
    return sum((slope * slope.detach()).sum() for slope in slopes)


_LOSSES: dict[str, tuple[Loss, list[tuple[int, int, int]]]] = {
    "Laplacian loss": (
        lambda values, x, _: laplacian(values, x).square().mean(),
        [(256, 64, 2), (4096, 512, 2), (3001, 377, 3)],
    ),
    "biharmonic loss": (
        lambda values, x, _: laplacian(laplacian(values, x), x).square().mean(),
        [(1000, 100, 2)],
    ),
    "gradient penalty": (
        lambda values, x, _: _slopes(values, x).square().mean(),
        [(2048, 256, 32), (500, 300, 400)],
    ),
    "Hessian product": (
        lambda values, _, leaves: _hessian_product(values, leaves),
        [(3001, 377, 11)],
    ),
    "Hessian product of a Laplacian loss": (
        lambda values, x, leaves: _hessian_product(laplacian(values, x), leaves),
        [(2000, 300, 2)],
    ),
}


def _step(network: peers.Layer, loss: Loss, given: list[Tensor]) -> tuple[Tensor, ...]:
    x, *parameters = (tensor.detach().requires_grad_() for tensor in given[:4])
    return torch.autograd.grad(loss(network(x, *parameters), x, parameters), parameters)


def _func_step(network: peers.Layer, given: list[Tensor]) -> tuple[Tensor, ...]:
    parameters = [tensor.detach().requires_grad_() for tensor in given[1:4]]
    hessians = torch.func.vmap(torch.func.hessian(lambda x: network(x[None], *parameters)[0, 0]))
    loss = hessians(given[0]).diagonal(0, 1, 2).sum(1).square().mean()
    return torch.autograd.grad(loss, parameters)


def _network(layer: peers.Layer) -> peers.Layer:
    return lambda x, centers, sigmas, weight: layer(x, centers, sigmas) @ weight.t()


def _functional_product(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    """vmap has no rule for the product form's `addmm_`."""
    squares = x.square().sum(1, keepdim=True) + centers.square().sum(1) - 2 * x @ centers.t()
    return (squares * (-0.5 / sigmas.square())).exp()


def _bell(u: Tensor) -> Tensor:
    return (u.square() * -0.5).exp()


# torch.cdist and torch.compile have no second derivative, so they are not here.
_PRODUCT = {"product": _network(peers.product)}
_NETWORKS: dict[str, dict[str, peers.Layer]] = {
    "": {OURS: functional.rbf_linear, "textbook": _network(peers.textbook), **_PRODUCT},
    ", on rbf": {OURS: _network(functional.rbf), **_PRODUCT},
    ", callable kernel": {
        OURS: _network(partial(functional.rbf, kernel=_bell)),
        "product": _network(partial(peers.product_with, _bell)),
    },
    ", on squared_distances": {
        OURS: _network(partial(peers.product, squares=functional.squared_distances)),
        **_PRODUCT,
    },
}
_TARGETS = {
    ("Laplacian loss", 4096): 20,
    ("Laplacian loss", 65536): 10,
    ("Laplacian loss, torch.func", 4096): 15,
}


def _case(work: str, sizes: tuple[int, ...], device: str, steps: dict[str, Any]) -> Case:
    given = rbf.inputs(device, *sizes, 1)
    runners = {name: partial(step, given) for name, step in steps.items()}
    want = steps["product"]([tensor.double() for tensor in given])[0]
    return Case(
        work,
        "N {}, K {}, D {}".format(*sizes),
        runners,
        lambda result: ((result[0] - want).norm() / want.norm()).item(),
        _TARGETS.get((work, sizes[0])),
    )


def cases(device: str) -> Iterator[Case]:
    if device == "cuda":
        networks = {OURS: functional.rbf_linear, **_PRODUCT}
        steps = {n: partial(_step, f, _LOSSES["Laplacian loss"][0]) for n, f in networks.items()}
        yield _case("Laplacian loss", (65536, 2048, 2), device, steps)
        return
    for variant, networks in _NETWORKS.items():
        for work, (loss, shapes) in _LOSSES.items():
            for sizes in shapes:
                steps = {name: partial(_step, f, loss) for name, f in networks.items()}
                yield _case(work + variant, sizes, device, steps)
    layers = {"product": _functional_product, "broadcast": peers.broadcast}
    networks = {OURS: functional.rbf_linear} | {name: _network(f) for name, f in layers.items()}
    for sizes in _LOSSES["Laplacian loss"][1]:
        steps = {name: partial(_func_step, f) for name, f in networks.items()}
        yield _case("Laplacian loss, torch.func", sizes, device, steps)
