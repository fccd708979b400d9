"""Gaussian RBF layers in pure torch and in PyKeOps."""

import importlib.util
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.harness import compiled

Layer = Callable[..., Tensor]


def textbook(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    distances = (x[:, None, :] - centers[None]).pow(2).sum(-1).sqrt()
    return torch.exp(-distances.pow(2) / (2 * sigmas.pow(2)))


def broadcast_squares(x: Tensor, centers: Tensor) -> Tensor:
    return (x[:, None, :] - centers).square().sum(-1)


def product_squares(x: Tensor, centers: Tensor) -> Tensor:
    norms = x.square().sum(1, keepdim=True) + centers.square().sum(1)
    return norms.addmm_(x, centers.t(), alpha=-2)


def broadcast(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    return (broadcast_squares(x, centers) * (-0.5 / sigmas.square())).exp_()


def cdist(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    return (torch.cdist(x, centers).square() * (-0.5 / sigmas.square())).exp_()


def product(x: Tensor, centers: Tensor, sigmas: Tensor, squares: Layer = product_squares) -> Tensor:
    return (squares(x, centers) * (-0.5 / sigmas.square())).exp_()


def product_with(kernel: Layer, x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    """Any function of u."""
    return kernel(product_squares(x, centers).clamp_min(1e-12).sqrt() / sigmas.abs())


def layers(
    elements: int, finish: Callable[[Layer], Layer] = lambda layer: layer
) -> dict[str, Layer]:
    """`elements` is N·K·D: the broadcasts are left out where they would take gigabytes."""
    found = {
        "cdist": finish(cdist),
        "product": finish(product),
        "compiled product": compiled(finish(product)),
    }
    if elements <= 3e8:
        found["textbook"] = finish(textbook)
    if elements <= 1e9:
        found["compiled broadcast"] = compiled(finish(broadcast))
    return found


def keops(x: Tensor, centers: Tensor, sigmas: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    squares = LazyTensor(x[:, None, :]).sqdist(LazyTensor(centers[None]))
    values = (squares * LazyTensor((-0.5 / sigmas.square())[None, :, None])).exp()
    return (values * LazyTensor(weight.t().contiguous()[None])).sum(1) + bias


def _with_output_layer(layer: Layer) -> Layer:
    return lambda x, centers, sigmas, weight, bias: torch.addmm(
        bias, layer(x, centers, sigmas), weight.t()
    )


def networks(elements: int) -> dict[str, Layer]:
    keops_if_installed = {"PyKeOps": keops} if importlib.util.find_spec("pykeops") else {}
    return layers(elements, _with_output_layer) | keops_if_installed
