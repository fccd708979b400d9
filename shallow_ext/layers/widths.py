"""The forms of a layer's widths, and the units in which each sees its data."""

import torch
from torch import Tensor

WIDTHS = ("shared", "center", "feature", "full")
_LEAST_SHARE = 1e-4  # of a column's variance, that a full width takes as its own


def in_form(form: str, sigmas: Tensor, features: int, scale: Tensor | None = None) -> Tensor:
    """From a width for each centre. `scale` is that of `Units`."""
    if form == "shared":
        return sigmas.mean(0, keepdim=True)
    if form == "center":
        return sigmas
    if scale is None:
        scale = sigmas.new_ones(features) if form == "feature" else sigmas.new_ones(features).diag()
    return torch.tensordot(sigmas, scale.to(sigmas), 0)


class Units:
    """`scale` is the columns' spreads, their covariance's Cholesky factor, or None."""

    def __init__(self, points: Tensor, form: str) -> None:
        self.scale: Tensor | None = None
        if form in ("shared", "center") or len(points) == 0:
            return
        self._mean = points.mean(0)
        centred = points - self._mean
        spreads = centred.std(0, correction=0)
        constant = points.amin(0) == points.amax(0)
        self.scale = spreads.masked_fill(constant, float(spreads[~constant].mean().nan_to_num(1)))
        if form == "full":
            standard = (centred / self.scale).masked_fill(constant, 0)
            correlations = (standard.t() @ standard).cpu().double() / len(points)
            correlations = (1 - _LEAST_SHARE) * correlations
            lower = torch.linalg.cholesky(correlations.fill_diagonal_(1))
            self.scale = self.scale[:, None] * lower.to(points)

    def standardized(self, points: Tensor) -> Tensor:
        if self.scale is None:
            return points
        if self.scale.dim() == 1:
            return (points - self._mean) / self.scale
        return torch.linalg.solve_triangular(
            self.scale.t(), points - self._mean, upper=True, left=False
        ).contiguous()

    def restored(self, points: Tensor) -> Tensor:
        if self.scale is None:
            return points
        return self._mean + (
            points * self.scale if self.scale.dim() == 1 else points @ self.scale.t()
        )
