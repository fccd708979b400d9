"""The RBF functions in pure torch, a block of rows at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.checks import check_pairs, check_tensors
from shallow_ext._core.forms import as_batch
from shallow_ext._core.precision import widened, without_autocast
from shallow_ext.reference.blocks import in_blocks
from shallow_ext.reference.radial import Kernel, check_kernel, inv_sigma, log_radial, radial

Sigmas = Tensor | float


def broadcast_distances(x: Tensor, centers: Tensor) -> Tensor:
    return (x.unsqueeze(-2) - centers).square().sum(-1)


def rbf_over(
    distances: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    centers: Tensor,
    sigmas: Tensor,
    kernel: Kernel,
) -> Tensor:
    """The plain `rbf`, with the squared distances from the given function."""
    return radial(distances(widened(x), widened(centers)), widened(sigmas), kernel).to(x.dtype)


def _scales(sigmas: Tensor, kernel: Kernel) -> Tensor:
    """Each centre's width, or else the diagonal or the triangle that whitens its differences."""
    if sigmas.dim() == 2 or kernel == "linear":
        return sigmas if sigmas.dim() == 2 else sigmas.flatten(2)[..., 0]
    if sigmas.dim() == 3:
        return inv_sigma(sigmas)
    triangles = sigmas if sigmas.is_mps else sigmas.double()
    identity = torch.eye(sigmas.shape[-1], dtype=triangles.dtype, device=sigmas.device)
    return torch.linalg.solve_triangular(triangles, identity, upper=False).to(sigmas.dtype)


def _softmax(logs: Tensor) -> tuple[Tensor, Tensor]:
    """And the logsumexp. A row of -inf gives 0 and -inf, with gradients of 0."""
    maxima = logs.detach().amax(-1, True) if logs.shape[-1] else logs.detach().sum(-1, True)
    maxima = maxima.clamp_min(torch.finfo(logs.dtype).min)
    shares = (logs - maxima).exp()
    sums = shares.sum(-1, True)
    empty = sums == 0
    sums = sums.masked_fill(empty, 1)
    return shares / sums, (maxima + sums.log()).masked_fill(empty, -torch.inf)


def _block(
    x: Tensor,
    centers: Tensor,
    scales: Tensor,
    log_weights: Tensor | None,
    weight: Tensor | None,
    kernel: Any,
    reduction: str,
) -> Tensor:
    differences, sigmas = x[:, :, None] - centers[:, None], x.new_ones(())
    if scales.dim() == 2:
        sigmas = scales[:, None]
    elif scales.dim() == 3:
        differences = differences * scales[:, None]
    else:
        differences = torch.einsum("bkfg,bnkg->bnkf", scales.tril(), differences)
    d2 = differences.square().sum(-1)
    if reduction == "sum":
        values = radial(d2, sigmas, kernel)
    else:
        logs = log_radial(d2, sigmas, kernel)
        values, total = _softmax(logs if log_weights is None else logs + log_weights[:, None])
        if reduction == "logsumexp":
            return total
    return values if weight is None else values @ weight.mT


def rbf_batch(x: Tensor, centers: Tensor, *rest: Any) -> Tensor:
    """The twin of the operator's first result. Its `kernel` may be an elementwise callable."""
    return in_blocks(_block, x, centers, *rest)


def evaluate(
    batched: Callable[..., Tensor],
    x: Tensor,
    centers: Tensor,
    sigmas: Sigmas,
    kernel: Kernel,
    reduction: str,
    log_weights: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Any form, through `batched`, which does what `rbf_batch` does."""
    check_kernel(kernel, decaying=reduction != "sum")
    if log_weights is not None and reduction == "sum":
        raise ValueError("log_weights needs normalized=True, or rbf_logsumexp")
    batch = as_batch(x, centers, sigmas, log_weights, weight, bias)
    points = batch.x, batch.centers, _scales(batch.sigmas, kernel)
    if isinstance(kernel, str):
        out = batched(*points, batch.log_weights, batch.weight, kernel, reduction)
    else:  # it may look across the rows, so it gets all of u, in the caller's shape
        u = batched(*points, None, None, torch.positive, reduction)
        out = kernel(u.reshape(*x.shape[:-1], u.shape[-1]))
        if batch.weight is None:
            return out.to(x.dtype)
        out = out.reshape(u.shape) @ batch.weight.mT
    out = out if batch.bias is None else out + batch.bias
    columns = () if reduction == "logsumexp" else out.shape[-1:]
    return out.reshape((*x.shape[:-1], *columns)).to(x.dtype)


def reduction_for(normalized: bool) -> str:
    return "softmax" if normalized else "sum"


@without_autocast
def squared_distances(x: Tensor, centers: Tensor) -> Tensor:
    """The twin of `functional.squared_distances`."""
    check_pairs(x, centers, None)
    out = in_blocks(broadcast_distances, widened(x).reshape(-1, x.shape[-1]), widened(centers))
    return out.reshape(*x.shape[:-1], len(centers)).to(x.dtype)


@without_autocast
def rbf(
    x: Tensor,
    centers: Tensor,
    sigmas: Sigmas,
    kernel: Kernel = "gaussian",
    *,
    normalized: bool = False,
    log_weights: Tensor | None = None,
) -> Tensor:
    """The twin of `functional.rbf`."""
    return evaluate(rbf_batch, x, centers, sigmas, kernel, reduction_for(normalized), log_weights)


@without_autocast
def rbf_linear(
    x: Tensor,
    centers: Tensor,
    sigmas: Sigmas,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel: Kernel = "gaussian",
    *,
    normalized: bool = False,
    log_weights: Tensor | None = None,
) -> Tensor:
    """The twin of `functional.rbf_linear`."""
    check_tensors(weight=weight)
    reduction = reduction_for(normalized)
    return evaluate(rbf_batch, x, centers, sigmas, kernel, reduction, log_weights, weight, bias)


@without_autocast
def rbf_logsumexp(
    x: Tensor,
    centers: Tensor,
    sigmas: Sigmas,
    kernel: Kernel = "gaussian",
    *,
    log_weights: Tensor | None = None,
) -> Tensor:
    """The twin of `functional.rbf_logsumexp`."""
    return evaluate(rbf_batch, x, centers, sigmas, kernel, "logsumexp", log_weights)
