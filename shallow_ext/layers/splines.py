"""Radial functions plus a polynomial, fitted to each of a batch of point sets, in float64."""

import math
from typing import NamedTuple, NoReturn

import torch
from numpy.linalg import LinAlgError
from torch import Tensor

from shallow_ext import functional
from shallow_ext._core.library import is_plain_call


class Spline(NamedTuple):
    """One of SciPy's kernels at εr is `sign` times ours at a width of `width` / ε."""

    ours: str
    sign: int = 1
    least_degree: int = -1
    scale_invariant: bool = False
    width: float = 1.0


KERNELS = {
    "linear": Spline("linear", 1, 0, True),
    "thin_plate_spline": Spline("thin_plate", 1, 1, True),
    "cubic": Spline("cubic", 1, 1, True),
    "quintic": Spline("quintic", -1, 2, True),
    "multiquadric": Spline("multiquadric", -1, 0),
    "inverse_multiquadric": Spline("inverse_multiquadric"),
    "inverse_quadratic": Spline("inverse_quadratic"),
    "gaussian": Spline("gaussian", width=0.5**0.5),
}


class Splines(NamedTuple):
    """Each has the sets along its first axis."""

    points: Tensor
    middle: Tensor  # of their bounding box, which the monomials see as [-1, 1]
    radius: Tensor
    weights: Tensor  # (sets, points + monomials, outputs)


class Basis(NamedTuple):
    kernel: str
    epsilon: float
    degree: int
    dimensions: int

    def monomial_count(self) -> int:
        return math.comb(self.degree + self.dimensions, self.dimensions)

    def _monomials(self, x: Tensor) -> Tensor:
        # Each monomial, with the last coordinate among its factors.
        found = level = [(0, torch.ones_like(x[..., 0]))]
        for _ in range(self.degree):
            level = [(j, low * x[..., j]) for i, low in level for j in range(i, self.dimensions)]
            found = found + level
        return torch.stack([column for _, column in found], -1)[..., : self.monomial_count()]

    def _radial(self, x: Tensor, points: Tensor, weights: Tensor | None) -> Tensor:
        """SciPy's kernel between them, times the weights if there are any."""
        spline, offset = KERNELS[self.kernel], 0.0
        factor, width = x.new_full((), spline.sign), spline.width / abs(self.epsilon)
        if self.kernel == "linear":  # ours is 1 - r, which keeps its digits where r is near 1
            extent = (points - points[:, :1]).detach().abs().amax((1, 2), True)
            unit = extent.masked_fill(extent == 0, 1).log2().round().exp2()
            x, points, factor, offset = x / unit, points / unit, unit / width, 1.0
        if weights is None:
            values = functional.rbf(x, points, width, spline.ours)
        else:
            values = functional.rbf_linear(x, points, width, weights.mT, None, spline.ours)
        if offset:
            values = values - (offset if weights is None else weights.sum(1, True))
        return values.mul_(factor) if offset or spline.sign < 0 else values

    def solve(self, points: Tensor, values: Tensor, smoothing: Tensor) -> Splines:
        """[Φ + λI, P; Pᵀ, 0] [w; a] = [d; 0], for (B, P, D), (B, P, C) and (B, P)."""
        low, high = points.detach().aminmax(dim=1, keepdim=True)
        middle, radius = (low + high) / 2, ((high - low) / 2).masked_fill(high == low, 1)
        monomials, count = self._monomials((points - middle) / radius), points.shape[1]
        size = count + monomials.shape[-1]
        matrix = torch.nn.functional.pad(self._radial(points, points, None), (0, size - count) * 2)
        if not is_plain_call():  # under vmap it may not yet have the axis that `smoothing` has
            matrix = matrix + torch.zeros_like(smoothing[:, :1, None])
        matrix[:, :count, count:], matrix[:, count:, :count] = monomials, monomials.mT
        matrix.diagonal(0, 1, 2)[:, :count] += smoothing
        targets = torch.nn.functional.pad(values, (0, 0, 0, size - count))
        # The transpose is the same matrix, and in LAPACK's order.
        weights, failures = torch.linalg.solve_ex(matrix.mT, targets)
        if is_plain_call() and failures.any():
            _refuse(
                *(tensor.detach()[failures.argmax()] for tensor in (points, monomials, smoothing))
            )
        return Splines(points, middle, radius, weights)

    def evaluate(self, splines: Splines, x: Tensor) -> Tensor:
        """From (B, Q, D) to (B, Q, C)."""
        points, middle, radius, weights = splines
        count = points.shape[1]
        polynomial = self._monomials((x - middle) / radius) @ weights[:, count:]
        return self._radial(x, points, weights[:, :count]) + polynomial


def check_distinct(points: Tensor, smoothing: Tensor) -> None:
    exact = points[smoothing == 0]
    if len(exact) and len(exact.unique(dim=0)) < len(exact):
        raise LinAlgError("Singular matrix. Some points repeat; drop them, or pass `smoothing`.")


def _refuse(points: Tensor, monomials: Tensor, smoothing: Tensor) -> NoReturn:
    """Says why a system is singular."""
    wanted = monomials.shape[-1]
    if wanted and (rank := int(torch.linalg.matrix_rank(monomials))) < wanted:
        raise LinAlgError(
            "Singular matrix. The monomials at the data points do not have full column rank "
            f"({rank}/{wanted}); lower `degree`, or add points that are not on one line or plane."
        )
    check_distinct(points, smoothing)
    raise LinAlgError("Singular matrix. Try `smoothing`, or a larger `epsilon`.")
