"""Problems in which most pairs are far apart, and derivatives of higher order."""

import torch
from torch.autograd import grad

from support import forms

# A width in the unit cube that leaves each function a reach of about a tenth, in float32.
NARROW = {
    "gaussian": 8e-3,
    "exponential": 1e-3,
    "matern32": 2e-3,
    "matern52": 3e-3,
    "wendland": 0.1,
}
SUMMED = ["layer", "normalized layer", "logsumexp"]


def _clusters(points):
    return points / 4 + 1000 * (torch.arange(points.shape[-2]) % 5)[:, None]


def _with_strays(points):
    points[..., :2, :] = torch.tensor([[1e9], [-300.0]])
    return points


LAYOUTS = {
    "cube": lambda points: points,
    "surface": lambda points: (points - 0.5) / (points - 0.5).norm(dim=-1, keepdim=True),
    "clusters": _clusters,
    "duplicates": lambda points: (points * 12).round() / 12,
    "one place": torch.ones_like,
    "strays": _with_strays,
}


def problem(result, widths, sizes, kernel="gaussian", layout="cube", items=(), **options):
    """As `forms.problem`. Three centres are broad, and each centre has a row close by."""
    tensors = forms.problem(result, widths, sizes, items, **options)
    for name in ("x", "centers"):
        tensors[name].copy_(LAYOUTS[layout](torch.rand(tensors[name].shape)))
    sigmas = tensors["sigmas"].mul_(NARROW[kernel] / 2).movedim(len(items), 0)
    sigmas[-3:] *= 50
    count = min(sizes[:2]) // 2
    close = tensors["x"][..., -count:, :]
    close.copy_(tensors["centers"][..., -count:, :] + NARROW[kernel] / 3 * torch.randn_like(close))
    return tensors


def derivatives(function, inputs, moved):
    """Gradients along a random tangent for each list of inputs in `moved`, then in every input.

    The last input is the gradient that comes in.
    """
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    draw = torch.Generator().manual_seed(1)

    def weighed(tensor):
        weights = torch.randn(tensor.shape, generator=draw).bfloat16()  # exact in every dtype
        return (tensor * weights.to(tensor)).sum()

    total = (function(*leaves[:-1]) * leaves[-1]).sum()
    for places in moved:
        found = grad(total, [leaves[n] for n in places], create_graph=True, materialize_grads=True)
        total = sum(map(weighed, found))
    return grad(total, leaves, materialize_grads=True)
