"""The radial functions of squared distances, written so that autograd is right at every order."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Kernel = str | Callable[[Tensor], Tensor]
_OfTensor = Callable[[Tensor], Tensor]

_FAR = 4096.0  # exp(-u) is 0 here even in float64, and u² * 0 is not yet NaN


def _root(squared: Tensor) -> Tensor:
    """The square root, with every derivative 0 at 0."""
    at_zero = squared == 0
    return squared.masked_fill(at_zero, 1).sqrt().masked_fill(at_zero, 0)


def _inv_sigma(sigmas: Tensor) -> Tensor:
    """1 / |sigma|, held low enough that its square is finite. For the decaying functions."""
    return sigmas.abs().clamp_min(torch.finfo(sigmas.dtype).tiny ** 0.45).reciprocal()


def _u(d2: Tensor, sigmas: Tensor) -> Tensor:
    """r / |sigma|, and 0 on the centre even at width 0."""
    return _root(d2) / torch.where(d2 == 0, 1, sigmas.abs())


def _polynomial(coefficients: Sequence[float], s: Tensor) -> Tensor:
    total = s * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * s
    return total + coefficients[0]


def _with_series(
    d2: Tensor, inv_sigma: Tensor, formula: _OfTensor, series: Sequence[float], below: float
) -> Tensor:
    """formula(u), or near the centre its series in u, which has no linear term.

    Derivatives of the formula cancel there, and at 0 the root hides them all. The series' even
    powers come straight from d2, so the derivatives that exist take their true values.
    """
    u = _root(d2) * inv_sigma
    u2 = (d2 * inv_sigma.square()).clamp_max(2 * below**2)
    odd = u.clamp_max(2 * below) * u2 * _polynomial(series[3::2], u2)
    return torch.where(u < below, _polynomial(series[::2], u2) + odd, formula(u.clamp_max(_FAR)))


def _matern(order: float, factor: Sequence[float]) -> Callable[[Tensor, Tensor], Tensor]:
    """A polynomial in a = √order u, times exp(-a)."""
    series = [
        sum(c * (-1) ** (n - i) / math.factorial(n - i) for i, c in enumerate(factor[: n + 1]))
        for n in range(10)
    ]

    def formula(a: Tensor) -> Tensor:
        return _polynomial(factor, a) * torch.exp(-a)

    def matern(d2: Tensor, sigmas: Tensor) -> Tensor:
        below = 0.05 if d2.dtype == torch.float64 else 0.5
        return _with_series(d2, order**0.5 * _inv_sigma(sigmas), formula, series, below)

    return matern


def _wendland(d2: Tensor, sigmas: Tensor) -> Tensor:
    def formula(u: Tensor) -> Tensor:
        return (1 - u).clamp_min(0) ** 4 * (4 * u + 1)

    return _with_series(d2, _inv_sigma(sigmas), formula, (1, 0, -10, 20, -15, 4), 0.25)


def _multiquadric(d2: Tensor, sigmas: Tensor) -> Tensor:
    u = _u(d2, sigmas)
    # Where u² would overflow, the 1 beside it has long ceased to count.
    return torch.where(u < 1e12, (1 + _u2(d2, sigmas).clamp_max(1e25)).sqrt(), u)


def _thin_plate(d2: Tensor, sigmas: Tensor) -> Tensor:
    u = _u(d2, sigmas)
    return u * (u * u.masked_fill(u == 0, 1).log())


def _linear(d2: Tensor, sigmas: Tensor) -> Tensor:
    # The width is unused, but its gradient is 0 rather than absent.
    return sigmas.masked_fill(sigmas.new_ones((), dtype=torch.bool), 1) - _root(d2)


def _u2(d2: Tensor, sigmas: Tensor) -> Tensor:
    return d2 * _inv_sigma(sigmas).square()


class RadialFunction(NamedTuple):
    formula: Callable[[Tensor, Tensor], Tensor]  # of squared distances and widths
    definite: bool = False  # whether its matrix is positive definite, in any dimension
    breadth: float = 1.0  # the width at which it is about as broad as a Gaussian of width 1


RADIAL_FUNCTIONS = {
    "gaussian": RadialFunction(
        lambda d2, s: (d2 * (-0.5 * _inv_sigma(s).square())).exp(), definite=True
    ),
    "linear": RadialFunction(_linear),
    "inverse_quadratic": RadialFunction(lambda d2, s: (1 + _u2(d2, s)).reciprocal(), definite=True),
    "multiquadric": RadialFunction(_multiquadric),
    "inverse_multiquadric": RadialFunction(lambda d2, s: (1 + _u2(d2, s)).rsqrt(), definite=True),
    "exponential": RadialFunction(lambda d2, s: (_root(d2) * -_inv_sigma(s)).exp(), definite=True),
    "matern32": RadialFunction(_matern(3, (1, 1)), definite=True),
    "matern52": RadialFunction(_matern(5, (1, 1, 1 / 3)), definite=True),
    "thin_plate": RadialFunction(_thin_plate),
    "cubic": RadialFunction(lambda d2, s: _u(d2, s) ** 3),
    "wendland": RadialFunction(_wendland, breadth=20**0.5),
}
KERNELS = tuple(RADIAL_FUNCTIONS)


def breadth(kernel: Kernel) -> float:
    return RADIAL_FUNCTIONS[kernel].breadth if isinstance(kernel, str) else 1.0


def check_kernel(kernel: Kernel) -> None:
    if not callable(kernel) and kernel not in KERNELS:
        raise ValueError(
            f"kernel is {kernel!r}, but must be one of {', '.join(KERNELS)}, or a callable"
        )


def radial(d2: Tensor, sigmas: Tensor, kernel: Kernel) -> Tensor:
    """The radial function at squared distances `d2` (..., K), for widths `sigmas` (K,)."""
    check_kernel(kernel)
    if isinstance(kernel, str):
        return RADIAL_FUNCTIONS[kernel].formula(d2, sigmas)
    return kernel(_root(d2) * _inv_sigma(sigmas))
