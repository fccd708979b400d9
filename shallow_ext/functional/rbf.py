"""Radial basis functions, fused with the distances under them."""

from torch import Tensor

from shallow_ext import reference
from shallow_ext._core.checks import check_optional_tensors, check_pairs, check_tensors
from shallow_ext._core.library import use_kernels
from shallow_ext._core.precision import widened, without_autocast
from shallow_ext._ops import distances
from shallow_ext._ops import rbf as fused
from shallow_ext._ops.unfused import SCALED_DISTANCE
from shallow_ext.reference.radial import KERNELS, Kernel, check_kernel
from shallow_ext.reference.rbf import rbf_linear_over


@without_autocast
def squared_distances(x: Tensor, centers: Tensor) -> Tensor:
    """|x - centers[k]|², from (..., D) and (K, D) to (..., K). Accurate wherever the data lie."""
    check_tensors(x=x, centers=centers)
    if not use_kernels(x):
        return reference.squared_distances(x, centers)
    return distances.squared_distances(x, centers)


@without_autocast
def rbf(x: Tensor, centers: Tensor, sigmas: Tensor, kernel: Kernel = "gaussian") -> Tensor:
    """A radial function of u = |x - centers[k]| / |sigmas[k]|, from (..., D) to (..., K).

    `kernel` is one of `KERNELS`, or a callable that maps a tensor of u to one of values.
    """
    check_tensors(x=x, centers=centers, sigmas=sigmas)
    if not use_kernels(x):
        return reference.rbf(x, centers, sigmas, kernel)
    if isinstance(kernel, str) and kernel in KERNELS:
        return fused.rbf(x, centers, sigmas, kernel)
    check_pairs(x, centers, sigmas)
    check_kernel(kernel)
    assert callable(kernel)
    u = fused.rbf(widened(x), widened(centers), widened(sigmas), SCALED_DISTANCE)
    return kernel(u).to(x.dtype)


@without_autocast
def rbf_linear(
    x: Tensor,
    centers: Tensor,
    sigmas: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """`linear(rbf(x, centers, sigmas, kernel), weight, bias)`, from (..., D) to (..., C).

    The (..., K) activations are never stored, unless `kernel` is a callable or a gradient is taken
    with `create_graph=True`.
    """
    check_tensors(x=x, centers=centers, sigmas=sigmas, weight=weight)
    check_optional_tensors(bias=bias)
    if not use_kernels(x):
        return reference.rbf_linear(x, centers, sigmas, weight, bias, kernel)
    if isinstance(kernel, str) and kernel in KERNELS:
        return fused.rbf_linear(x, centers, sigmas, weight, bias, kernel)
    return rbf_linear_over(rbf, x, centers, sigmas, weight, bias, kernel)
