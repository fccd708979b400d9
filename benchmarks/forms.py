"""The cases of the reductions, the forms of width, batches and `RBFInterpolator`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate
import torch
from torch import Tensor

from benchmarks import rbf
from benchmarks.harness import OURS, Case
from benchmarks.peers.forms import peers
from shallow_ext import RBFInterpolator, functional, reference


class Form(NamedTuple):
    sizes: tuple[int, ...]  # (N, K, D), and C for `rbf_linear`
    reduction: str = "sum"
    widths: str = "center"
    items: int = 0  # B, if the centres come as a batch
    training: bool = True


# With their targets. The odd sizes are controls.
FORMS = [
    (Form((8192, 1024, 3, 3), "softmax"), 10),
    (Form((5003, 811, 27, 5), "softmax"), 3),
    (Form((3001, 709, 113, 10), "softmax"), 1.5),
    (Form((4096, 4096, 3), "logsumexp", training=False), 8),
    (Form((4096, 4096, 3), "logsumexp"), 8),
    (Form((3001, 1531, 27), "logsumexp"), 3),
    (Form((1531, 1021, 301), "logsumexp"), 1.5),
    (Form((4096, 512, 3), widths="feature"), 8),
    (Form((4096, 512, 16), widths="feature"), 3),
    (Form((1531, 709, 113), widths="feature"), 1.5),
    (Form((4096, 256, 2, 3), widths="full"), 10),
    (Form((5003, 377, 4), "logsumexp", "full"), None),
    (Form((64, 64, 8), items=512), 4),
]
GPU_FORMS = [
    (Form((262144, 4096, 3, 3), "softmax"), 2),
    (Form((100003, 3001, 27, 5), "softmax"), 2),
    (Form((32768, 32768, 3), "logsumexp"), 2),
    (Form((20011, 2003, 301), "logsumexp"), 2),
    (Form((65536, 2048, 16), widths="feature"), 2),
    (Form((262144, 2048, 2, 3), widths="full"), 2),
    (Form((256, 256, 8), items=2048), 2),
]


def _inputs(device: str, form: Form) -> list[Tensor]:
    def one_item() -> list[Tensor]:
        x, centers, sigmas, *layer = rbf.inputs(device, *form.sizes)
        if form.widths != "center":
            sigmas = sigmas[:, None] * (0.75 + torch.rand_like(centers) / 2)
        if form.widths == "full":
            sigmas = sigmas.diag_embed()
            sigmas += 0.2 * torch.randn_like(sigmas).tril(-1)
        return [x, centers, sigmas, *layer]

    if not form.items:
        return one_item()
    return [*map(torch.stack, zip(*(one_item() for _ in range(form.items)), strict=True))]


def case(device: str, form: Form, target: float | None = None, kernel: str = "gaussian") -> Case:
    rows, centers, features, *outputs = form.sizes
    name = "rbf_logsumexp" if form.reduction == "logsumexp" else "rbf_linear" if outputs else "rbf"
    options = {"kernel": kernel} | ({"normalized": True} if form.reduction == "softmax" else {})
    pairs, given = max(form.items, 1) * rows * centers, _inputs(device, form)
    elements = pairs * features ** (2 if form.widths == "full" else 1)
    ours = partial(getattr(functional, name), **options)
    grad = torch.randn_like(ours(*given))
    runners = {
        label: rbf.trainer(function, given, grad) if form.training else partial(function, *given)
        for label, function in {
            OURS: ours,
            **peers(form.reduction, name == "rbf", elements),
        }.items()
    }
    first = [given[0][..., :8, :].double(), *(tensor.double() for tensor in given[1:])]
    want = getattr(reference, name)(*first, **options)

    def error(result: Any) -> float:
        got = (result[0] if form.training else result).detach()
        return (got[tuple(map(slice, want.shape))] - want).abs().max().item()

    notes = [f"{letter} {size}" for letter, size in zip("NKDC", form.sizes, strict=False)]
    notes += [f"B {form.items}"] * bool(form.items) + ["normalized"] * ("normalized" in options)
    notes += [f"{form.widths} widths"] * (form.widths != "center")
    per_feature = {"center": 1, "feature": 2, "full": (features + 3) / 2}[form.widths]
    return Case(
        f"{name} {'forward + backward' if form.training else 'forward'}",
        ", ".join(notes),
        runners,
        error,
        target,
        flops=2 * pairs * (per_feature * features + sum(outputs)) * (3 if form.training else 1),
        bytes=(sum(t.nbytes for t in given) + grad.nbytes) * (2 if form.training else 1),
    )


def _interpolations(points: int, queries: int, dimensions: int, **options: Any) -> Iterator[Case]:
    y, x = (torch.rand(count, dimensions).double().numpy() for count in (points, queries))
    d = np.sin(math.tau * y).sum(1)
    classes = {OURS: RBFInterpolator, "SciPy": scipy.interpolate.RBFInterpolator}
    fits = {name: partial(kind, y, d, **options) for name, kind in classes.items()}
    calls = {name: partial(fit(), x) for name, fit in fits.items()}
    shape = ", ".join(
        [f"{points} points, D {dimensions}", *(f"{k} {v}" for k, v in options.items())]
    )
    local = "neighbors" in options
    if not local:
        yield Case("RBFInterpolator, fit", shape, fits, target=1, pause=0.2)
    work = f"RBFInterpolator, {queries} queries"
    yield Case(work, shape, calls, target=None if local else 10, pause=0.2)


def cases(device: str) -> Iterator[Case]:
    for form, target in GPU_FORMS if device == "cuda" else FORMS:
        yield case(device, form, target)
    if device == "cpu":
        yield from _interpolations(2000, 20_000, 2)
        yield from _interpolations(1237, 30_011, 3, kernel="cubic")
        yield from _interpolations(50_000, 10_000, 2, neighbors=30)
