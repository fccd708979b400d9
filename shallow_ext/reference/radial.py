"""The radial functions of squared distances, written so that autograd is right at every order."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Kernel = str | Callable[[Tensor], Tensor]
_OfTensor = Callable[[Tensor], Tensor]
_Formula = Callable[[Tensor, Tensor], Tensor]  # of squared distances and widths

_FAR = 4096.0  # exp(-u) is 0 here even in float64, and u² * 0 is not yet NaN


class RadialFunction(NamedTuple):
    formula: _Formula
    logarithm: _Formula | None = None  # if it is never negative, and decays
    definite: bool = False  # whether its matrix is positive definite, in any dimension
    # Starting widths are times this. Set it only if it would be far narrower than a Gaussian.
    breadth: float = 1.0


def _root(squared: Tensor) -> Tensor:
    """The square root, with every derivative 0 at 0."""
    at_zero = squared == 0
    return squared.masked_fill(at_zero, 1).sqrt().masked_fill(at_zero, 0)


def inv_sigma(sigmas: Tensor) -> Tensor:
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
    d2: Tensor, inverse: Tensor, formula: _OfTensor, series: Sequence[float], below: float
) -> Tensor:
    """formula(u), or near the centre its series in u, which has no linear term.

    Derivatives of the formula cancel there, and at 0 the root hides them all. The series' even
    powers come straight from d2, so the derivatives that exist take their true values.
    """
    u = _root(d2) * inverse
    u2 = (d2 * inverse.square()).clamp_max(2 * below**2)
    odd = u.clamp_max(2 * below) * u2 * _polynomial(series[3::2], u2)
    return torch.where(u < below, _polynomial(series[::2], u2) + odd, formula(u.clamp_max(_FAR)))


def _logarithm(formula: _Formula, far: _OfTensor) -> _Formula:
    """That of the formula near the centre, where its derivatives are right, and else far(u)."""

    def logarithm(d2: Tensor, sigmas: Tensor) -> Tensor:
        u = _root(d2) * inv_sigma(sigmas)
        near = u < 0.5
        return torch.where(near, formula(d2.where(near, 0), sigmas).log(), far(u))

    return logarithm


def _matern(order: float, factor: Sequence[float]) -> RadialFunction:
    """A polynomial in a = √order u, times exp(-a)."""
    series = [
        sum(c * (-1) ** (n - i) / math.factorial(n - i) for i, c in enumerate(factor[: n + 1]))
        for n in range(14)
    ]

    def formula(a: Tensor) -> Tensor:
        return _polynomial(factor, a) * torch.exp(-a)

    def matern(d2: Tensor, sigmas: Tensor) -> Tensor:
        below = 0.05 if d2.dtype == torch.float64 else 0.5
        return _with_series(d2, order**0.5 * inv_sigma(sigmas), formula, series, below)

    def log_far(u: Tensor) -> Tensor:
        return _polynomial(factor, (order**0.5 * u).clamp_max(1e18)).log() - order**0.5 * u

    return RadialFunction(matern, _logarithm(matern, log_far), definite=True)


def _wendland(d2: Tensor, sigmas: Tensor) -> Tensor:
    def formula(u: Tensor) -> Tensor:
        return (1 - u).clamp_min(0) ** 4 * (4 * u + 1)

    return _with_series(d2, inv_sigma(sigmas), formula, (1, 0, -10, 20, -15, 4), 0.25)


def _log_wendland_far(u: Tensor) -> Tensor:
    inside = u.masked_fill(u >= 1, 0)
    return (4 * (-inside).log1p() + (4 * inside).log1p()).masked_fill(u >= 1, -torch.inf)


def _exponential_of(logarithm: _Formula) -> RadialFunction:
    return RadialFunction(lambda d2, sigmas: logarithm(d2, sigmas).exp(), logarithm, definite=True)


def _quadric(power: float) -> RadialFunction:
    """(1 + u²) to that negative power."""
    return RadialFunction(
        lambda d2, sigmas: (1 + _u2(d2, sigmas)) ** power,
        lambda d2, sigmas: power * _u2(d2, sigmas).log1p(),
        definite=True,
    )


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
    return d2 * inv_sigma(sigmas).square()


RADIAL_FUNCTIONS = {
    "gaussian": _exponential_of(lambda d2, sigmas: d2 * (-0.5 * inv_sigma(sigmas).square())),
    "linear": RadialFunction(_linear),
    "inverse_quadratic": _quadric(-1),
    "multiquadric": RadialFunction(_multiquadric),
    "inverse_multiquadric": _quadric(-0.5),
    "exponential": _exponential_of(lambda d2, sigmas: _root(d2) * -inv_sigma(sigmas)),
    "matern32": _matern(3, (1, 1)),
    "matern52": _matern(5, (1, 1, 1 / 3)),
    "thin_plate": RadialFunction(_thin_plate),
    "cubic": RadialFunction(lambda d2, sigmas: _u(d2, sigmas) ** 3),
    "wendland": RadialFunction(
        _wendland, _logarithm(_wendland, _log_wendland_far), breadth=20**0.5
    ),
    "quintic": RadialFunction(lambda d2, sigmas: _u(d2, sigmas) ** 5),
}
KERNELS = tuple(RADIAL_FUNCTIONS)
_LOGARITHMS = {name: f.logarithm for name, f in RADIAL_FUNCTIONS.items() if f.logarithm}


def breadth(kernel: Kernel) -> float:
    return RADIAL_FUNCTIONS[kernel].breadth if isinstance(kernel, str) else 1.0


def check_kernel(kernel: Kernel, decaying: bool = False) -> None:
    if decaying and not (isinstance(kernel, str) and kernel in _LOGARITHMS):
        raise ValueError(
            f"kernel is {kernel!r}, but normalising needs one that decays: {', '.join(_LOGARITHMS)}"
        )
    if not callable(kernel) and kernel not in KERNELS:
        raise ValueError(
            f"kernel is {kernel!r}, but must be one of {', '.join(KERNELS)}, or a callable"
        )


def log_radial(d2: Tensor, sigmas: Tensor, kernel: str) -> Tensor:
    return _LOGARITHMS[kernel](d2, sigmas)


def radial(d2: Tensor, sigmas: Tensor, kernel: Kernel) -> Tensor:
    """The radial function at squared distances `d2` (..., K), for widths that broadcast."""
    if isinstance(kernel, str):
        return RADIAL_FUNCTIONS[kernel].formula(d2, sigmas)
    return kernel(_root(d2) * inv_sigma(sigmas))
