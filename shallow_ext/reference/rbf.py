"""The RBF functions in pure torch. They hold a rows × centres × features tensor."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import linear

from shallow_ext.reference.checks import check_output_layer, check_pairs
from shallow_ext.reference.precision import autocasting, outside_autocast, widened
from shallow_ext.reference.radial import Kernel, radial

_Distances = Callable[[Tensor, Tensor], Tensor]


def _broadcast_distances(x: Tensor, centers: Tensor) -> Tensor:
    return (x.unsqueeze(-2) - centers).square().sum(-1)


def rbf_over(
    distances: _Distances, x: Tensor, centers: Tensor, sigmas: Tensor, kernel: Kernel
) -> Tensor:
    """`rbf`, with the squared distances from the given function."""
    check_pairs(x, centers, sigmas, kernel)
    return radial(distances(widened(x), widened(centers)), widened(sigmas), kernel).to(x.dtype)


def rbf_linear_over(
    rbf: Callable[..., Tensor],
    x: Tensor,
    centers: Tensor,
    sigmas: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kernel: Kernel,
) -> Tensor:
    """`rbf_linear`, with the activations from the given function."""
    check_pairs(x, centers, sigmas, kernel)
    check_output_layer(x, centers, weight, bias)
    values = rbf(widened(x), widened(centers), widened(sigmas), kernel)
    return linear(values, widened(weight), widened(bias)).to(x.dtype)


def squared_distances(x: Tensor, centers: Tensor) -> Tensor:
    """The twin of `functional.squared_distances`."""
    if autocasting(x):
        return outside_autocast(squared_distances, x.device, x, centers)
    check_pairs(x, centers, None)
    return _broadcast_distances(widened(x), widened(centers)).to(x.dtype)


def rbf(x: Tensor, centers: Tensor, sigmas: Tensor, kernel: Kernel = "gaussian") -> Tensor:
    """The twin of `functional.rbf`."""
    if autocasting(x):
        return outside_autocast(rbf, x.device, x, centers, sigmas, kernel)
    return rbf_over(_broadcast_distances, x, centers, sigmas, kernel)


def rbf_linear(
    x: Tensor,
    centers: Tensor,
    sigmas: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """The twin of `functional.rbf_linear`."""
    if autocasting(x):
        return outside_autocast(rbf_linear, x.device, x, centers, sigmas, weight, bias, kernel)
    return rbf_linear_over(rbf, x, centers, sigmas, weight, bias, kernel)
