"""Training steps whose loss holds derivatives of an RBF network."""

from collections.abc import Callable, Iterator
from functools import partial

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


def _laplacian(values: Tensor, x: Tensor) -> Tensor:
    return sum(_slopes(column, x)[:, d] for d, column in enumerate(_slopes(values, x).t()))


def _hessian_product(values: Tensor, parameters: list[Tensor]) -> Tensor:
    slopes = torch.autograd.grad(values.square().mean(), parameters, create_graph=True)
    return sum((slope * slope.detach()).sum() for slope in slopes)


_LOSSES: dict[str, tuple[Loss, list[tuple[int, int, int]]]] = {
    "Laplacian loss": (
        lambda values, x, _: _laplacian(values, x).square().mean(),
        [(256, 64, 2), (4096, 512, 2)],
    ),
    "biharmonic loss": (
        lambda values, x, _: _laplacian(_laplacian(values, x), x).square().mean(),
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
        lambda values, x, leaves: _hessian_product(_laplacian(values, x), leaves),
        [(2000, 300, 2)],
    ),
}


def _step(layer: peers.Layer, loss: Loss, given: list[Tensor]) -> tuple[Tensor, ...]:
    x, *parameters = (tensor.detach().requires_grad_() for tensor in given[:4])
    values = layer(x, *parameters[:2]) @ parameters[2].t()
    return torch.autograd.grad(loss(values, x, parameters), parameters)


def _bell(u: Tensor) -> Tensor:
    return (u.square() * -0.5).exp()


# torch.cdist and torch.compile have no second derivative, so they are not here.
_LAYERS: dict[str, dict[str, peers.Layer]] = {
    "": {OURS: functional.rbf, "textbook": peers.textbook, "product": peers.product},
    ", callable kernel": {
        OURS: partial(functional.rbf, kernel=_bell),
        "product": partial(peers.product_with, _bell),
    },
    ", on squared_distances": {
        OURS: partial(peers.product, squares=functional.squared_distances),
        "product": peers.product,
    },
}


def cases(device: str) -> Iterator[Case]:
    for variant, layers in _LAYERS.items():
        for work, (loss, shapes) in _LOSSES.items():
            for sizes in shapes:
                given = rbf.inputs(device, *sizes, 1)
                runners = {name: partial(_step, f, loss, given) for name, f in layers.items()}
                yield Case(work + variant, "N {}, K {}, D {}".format(*sizes), runners)
