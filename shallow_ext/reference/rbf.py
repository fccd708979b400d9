"""The RBF functions in pure torch, a block of rows at a time."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn.functional import linear

from shallow_ext._core.checks import check_output_layer, check_pairs
from shallow_ext._core.precision import widened, without_autocast
from shallow_ext.reference.blocks import in_blocks
from shallow_ext.reference.radial import Kernel, radial

_Distances = Callable[[Tensor, Tensor], Tensor]


def _broadcast_distances(x: Tensor, centers: Tensor) -> Tensor:
    return (x.unsqueeze(-2) - centers).square().sum(-1)


def rbf_over(
    distances: _Distances, x: Tensor, centers: Tensor, sigmas: Tensor, kernel: Kernel
) -> Tensor:
    """`rbf`, with the squared distances from the given function."""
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
    check_pairs(x, centers, sigmas)
    check_output_layer(x, centers, weight, bias)
    values = rbf(widened(x), widened(centers), widened(sigmas), kernel)
    return linear(values, widened(weight), widened(bias)).to(x.dtype)


@without_autocast
def squared_distances(x: Tensor, centers: Tensor) -> Tensor:
    """The twin of `functional.squared_distances`."""
    check_pairs(x, centers, None)
    return in_blocks(_broadcast_distances, widened(x), widened(centers)).to(x.dtype)


@without_autocast
def rbf(x: Tensor, centers: Tensor, sigmas: Tensor, kernel: Kernel = "gaussian") -> Tensor:
    """The twin of `functional.rbf`."""
    check_pairs(x, centers, sigmas)
    if callable(kernel):  # which may look across the rows
        return rbf_over(squared_distances, x, centers, sigmas, kernel)
    function = partial(rbf_over, _broadcast_distances)
    return in_blocks(function, x, widened(centers), widened(sigmas), kernel)


@without_autocast
def rbf_linear(
    x: Tensor,
    centers: Tensor,
    sigmas: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel: Kernel = "gaussian",
) -> Tensor:
    """The twin of `functional.rbf_linear`."""
    if callable(kernel):
        return rbf_linear_over(rbf, x, centers, sigmas, weight, bias, kernel)
    check_pairs(x, centers, sigmas)
    check_output_layer(x, centers, weight, bias)
    inputs = map(widened, (x, centers, sigmas, weight, bias))
    return in_blocks(partial(rbf_linear_over, rbf), *inputs, kernel).to(x.dtype)
