"""Gaussian RBFs with any form of width and any reduction, in pure torch and in PyKeOps."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import compiled

Peer = Callable[..., Tensor]


def _whitening(sigmas: Tensor, centers: Tensor) -> Tensor:
    if sigmas.dim() <= centers.dim():
        return 1 / sigmas
    identity = torch.eye(sigmas.shape[-1], device=sigmas.device)
    return torch.linalg.solve_triangular(sigmas, identity, upper=False)


def broadcast(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    """-u² / 2, as `product` also gives."""
    differences, A = x[..., None, :] - centers[..., None, :, :], _whitening(sigmas, centers)
    if sigmas.dim() < centers.dim():
        return differences.square().sum(-1) * (-0.5 * A.square())[..., None, :]
    if sigmas.dim() == centers.dim():
        return -0.5 * (differences * A[..., None, :, :]).square().sum(-1)
    return -0.5 * (differences[..., None, :] * A[..., None, :, :, :]).sum(-1).square().sum(-1)


def product(x: Tensor, centers: Tensor, sigmas: Tensor) -> Tensor:
    """The quadratic form multiplied out, so that one matrix product does it all."""
    A = _whitening(sigmas, centers)
    if sigmas.dim() < centers.dim():
        squares, precision = x.square().sum(-1, True), A.square()[..., None]
        linear = precision * centers
    elif sigmas.dim() == centers.dim():
        squares, precision = x.square(), A.square()
        linear = precision * centers
    else:
        squares, precision = (x[..., None] * x[..., None, :]).flatten(-2), A.mT @ A
        linear, precision = (precision * centers[..., None, :]).sum(-1), precision.flatten(-2)
    rows = torch.cat([squares, x, torch.ones_like(x[..., :1])], -1)
    constant = (linear * centers).sum(-1, True)
    return rows @ torch.cat([-0.5 * precision, linear, -0.5 * constant], -1).mT


def _finished(logs: Peer, reduction: str, x: Tensor, centers: Tensor, *rest: Tensor) -> Tensor:
    sigmas, *layer = rest
    values = logs(x, centers, sigmas)
    if reduction == "logsumexp":
        return values.logsumexp(-1)
    values = values.softmax(-1) if reduction == "softmax" else values.exp_()
    return values @ layer[0].mT + layer[1][..., None, :] if layer else values


def _keops(reduction: str, x: Tensor, centers: Tensor, sigmas: Tensor, *layer: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    def per_center(tensor: Tensor) -> Any:
        return LazyTensor(tensor[..., None, :, :].contiguous())

    differences, A = LazyTensor(x[..., None, :]) - per_center(centers), _whitening(sigmas, centers)
    if sigmas.dim() < centers.dim():
        logs = differences.sqnorm2() * per_center(-0.5 * A.square()[..., None])
    elif sigmas.dim() == centers.dim():
        logs = -0.5 * (differences * per_center(A)).sqnorm2()
    else:
        logs = -0.5 * per_center(A.flatten(-2)).matvecmult(differences).sqnorm2()
    axis = x.dim() - 1
    if reduction == "logsumexp":
        return logs.logsumexp(axis)[..., 0]
    weight, bias = per_center(layer[0].mT), layer[1][..., None, :]
    if reduction == "softmax":
        return logs.sumsoftmaxweight(weight, axis=axis) + bias
    return (logs.exp() * weight).sum(axis) + bias


def peers(reduction: str, keeps_pairs: bool, elements: int) -> dict[str, Peer]:
    """`elements` counts those of the broadcast, which is left out where it takes gigabytes."""
    found: dict[str, Peer] = {"product": partial(_finished, product, reduction)}
    found["compiled product"] = compiled(found["product"])
    if elements <= 3e7:
        found["broadcast"] = partial(_finished, broadcast, reduction)
    if elements <= 1e9:
        found["compiled broadcast"] = compiled(partial(_finished, broadcast, reduction))
    if not keeps_pairs and importlib.util.find_spec("pykeops"):
        found["PyKeOps"] = partial(_keops, reduction)
    return found
