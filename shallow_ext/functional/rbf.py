"""Radial basis functions, fused with the distances under them."""

from typing import Any

from torch import Tensor

from shallow_ext import reference
from shallow_ext._core.checks import check_optional_tensors, check_pairs, check_tensors
from shallow_ext._core.forms import as_batch, is_plain
from shallow_ext._core.library import has_kernels, use_kernels
from shallow_ext._core.precision import without_autocast
from shallow_ext._ops import distances
from shallow_ext._ops import rbf as plain
from shallow_ext._ops.higher_order import transforms_take_functions
from shallow_ext._ops.rbf_batch import rbf_batch
from shallow_ext._ops.unfused import SQUARED_DISTANCE
from shallow_ext.reference.radial import KERNELS, Kernel
from shallow_ext.reference.rbf import Sigmas, evaluate, reduction_for
from shallow_ext.reference.rbf import rbf_batch as reference_batch


def _is_fused(x: Tensor) -> bool:
    return use_kernels(x) or (has_kernels(x) and transforms_take_functions())


def _any_form(x: Tensor, *arguments: Any) -> Tensor:
    return evaluate(rbf_batch if _is_fused(x) else reference_batch, x, *arguments)


def _has_own_operator(x: Tensor, centers: Tensor, sigmas: Sigmas, kernel: Kernel) -> bool:
    """Those take strided and 16-bit tensors as they are."""
    named = isinstance(kernel, str) and kernel in KERNELS
    return named and is_plain(centers, sigmas) and use_kernels(x)


@without_autocast
def squared_distances(x: Tensor, centers: Tensor) -> Tensor:
    """|x - centers[k]|², from (..., D) and (K, D) to (..., K). Accurate wherever the data lie."""
    check_tensors(x=x, centers=centers)
    if use_kernels(x):
        return distances.squared_distances(x, centers)
    if not _is_fused(x):
        return reference.squared_distances(x, centers)
    check_pairs(x, centers, None)
    out = rbf_batch(*as_batch(x, centers, 1, None, None, None)[:5], SQUARED_DISTANCE, "sum")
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
    """A radial function φ of u = |x - centers[k]| / |sigmas[k]|, from (..., D) to (..., K).

    `kernel` is one of `KERNELS`, or a callable that maps a tensor of u to one of values.
    `sigmas` is a number or (K,); (K, D) or (1, D), per feature; or (K, D, D), lower triangles.
    `normalized` gives the softmax over k of log φ + log_weights[k] in the place of φ.
    `centers` of (B, K, D) pairs each item of x (B, N, D) with its own; `sigmas` then has a B too.
    """
    check_tensors(x=x, centers=centers)
    if not normalized and log_weights is None and _has_own_operator(x, centers, sigmas, kernel):
        return plain.rbf(x, centers, sigmas, kernel)  # type: ignore[arg-type]
    return _any_form(x, centers, sigmas, kernel, reduction_for(normalized), log_weights)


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
    """`linear(rbf(x, centers, sigmas, ...), weight, bias)`, from (..., D) to (..., C).

    The (..., K) activations are never stored, for any derivative, unless `kernel` is a callable.
    """
    check_tensors(x=x, centers=centers, weight=weight)
    check_optional_tensors(bias=bias)
    if not normalized and log_weights is None and _has_own_operator(x, centers, sigmas, kernel):
        return plain.rbf_linear(x, centers, sigmas, weight, bias, kernel)
    reduction = reduction_for(normalized)
    return _any_form(x, centers, sigmas, kernel, reduction, log_weights, weight, bias)


@without_autocast
def rbf_logsumexp(
    x: Tensor,
    centers: Tensor,
    sigmas: Sigmas,
    kernel: Kernel = "gaussian",
    *,
    log_weights: Tensor | None = None,
) -> Tensor:
    """log Σ φ exp(log_weights[k]) over the centres, from (..., D) to (...). See `rbf`."""
    check_tensors(x=x)
    return _any_form(x, centers, sigmas, kernel, "logsumexp", log_weights)
