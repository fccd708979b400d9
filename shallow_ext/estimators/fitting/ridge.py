"""Output weights in closed form: kernel ridge regression on fixed centres of one width.

The penalty is on the function's norm under the kernel, as in an SVM. Everything is float64, and
the bias is the mean target. Symmetric matrices go to LAPACK transposed, which is its own order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from shallow_ext import functional
from shallow_ext._core.library import operator
from shallow_ext.estimators.fitting.rows import Rows, average
from shallow_ext.reference.radial import RADIAL_FUNCTIONS

_add_gram = operator("add_gram")

MOST_CHECKED = 2048  # rows, and at most as many are held at once


class Solution(NamedTuple):
    weight: Tensor  # (centres, outputs)
    left_out: Tensor  # the outputs for the first rows, had each been left out of the fit
    error: float  # their mean squared error; infinite if the system was singular


Solver = Callable[[float], Solution]  # from a penalty


def _activations(rows: Tensor, centers: Tensor, width: float, kernel: str) -> Tensor:
    values = functional.rbf(rows, centers, centers.new_full((len(centers),), width), kernel)
    return values.add_(1e-30)  # products of smaller ones would be subnormal, and very slow


def _norm_matrix(centers: Tensor, width: float, kernel: str) -> Tensor:
    """The kernel between the centres, with any negative eigenvalues turned positive."""
    matrix = _activations(centers, centers, width, kernel)
    if RADIAL_FUNCTIONS[kernel].definite:
        return matrix
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.abs()) @ vectors.t()


def _solution(weight: Tensor, rows: Rows, misses: Tensor, singular: Tensor) -> Solution:
    error = float(average(misses.square().mean(1), rows.weights))
    usable = not (singular or math.isnan(error))
    return Solution(weight, rows.targets() - misses, error if usable else math.inf)


def on_rows(rows: Rows, width: float, kernel: str) -> Solver:
    """With a centre on every row. The weights, unlike the rest, need a definite kernel."""
    norm, y = _norm_matrix(rows.x, width, kernel), rows.targets() - rows.mean_target()
    identity = torch.eye(len(y), dtype=y.dtype, device=y.device)
    slack = identity if rows.weights is None else identity / rows.weights

    def solve(penalty: float) -> Solution:
        lower, singular = cholesky_ex(norm.add(slack, alpha=penalty).t())
        inverse = solve_triangular(lower, identity.t(), upper=False)
        weight = inverse.t() @ (inverse @ y)
        diagonal = inverse.square_().sum(0)
        if rows.tally and rows.weights is not None:
            diagonal = diagonal / rows.weights + (rows.weights - 1) / penalty
        return _solution(weight, rows, weight / diagonal[:, None], singular)

    return solve


def on_centers(rows: Rows, centers: Tensor, width: float, kernel: str, checked: int) -> Solver:
    """In one pass over the rows. The first `checked` of them are left out in turn."""
    count, norm, bias = len(centers), _norm_matrix(centers, width, kernel), rows.mean_target()
    gram, moments = norm.new_zeros(count, count), norm.new_zeros(rows.outputs, count).t()
    step = max(checked, 512) if norm.is_cpu else MOST_CHECKED
    for start in reversed(range(0, len(rows), step)):  # the first rows are needed again
        block = rows[start : start + step]
        features, y = _activations(block.x, centers, width, kernel), block.targets() - bias
        roots = None if block.weights is None else block.weights.sqrt()[:, None]
        weighted = features if roots is None else features * roots
        moments.t().addmm_((y if roots is None else y * roots).t(), weighted)
        if norm.is_cpu:
            _add_gram(gram, weighted)  # one triangle is all that is read
        else:
            gram.addmm_(weighted.t(), weighted)
    gram.diagonal().add_(1e-14 * gram.trace() + 1e-30)  # above its rounding errors
    features, y, removed = features[:checked], y[:checked], features if rows.tally else weighted

    def solve(penalty: float) -> Solution:
        lower, singular = cholesky_ex(gram.add(norm, alpha=penalty).t())
        halfway = solve_triangular(lower, moments, upper=False)
        weight = solve_triangular(lower.t(), halfway, upper=True)
        leverages = solve_triangular(lower, removed[:checked].t(), upper=False).square_().sum(0)
        misses = (y - features @ weight) / (1 - leverages[:, None]).clamp_min(1e-9)
        return _solution(weight, rows[:checked], misses, singular)

    return solve
