"""Each family of kernels beside the pure-torch reference: how much quicker, and how far off."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import pandas as pd
import torch
from torch import Tensor

from shallow_ext import Ratings, functional, reference
from shallow_ext.optim.contrastive import Statistics, add_gradients
from shallow_ext.reference.rbm import add_contrastive_gradients

MOST_ERROR = 1e-4  # of a result's norm, as promised for gradients
# A draw within rounding of its threshold may go either way, and the rest of its row with it.
_MOST_STRAY_ROWS = 0.05

Job = Callable[..., Sequence[Tensor]]


def _error(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    errors = [(g - w).norm() / w.norm() for g, w in zip(got, want, strict=True)]
    return torch.stack(errors).max().item()


def _chain_error(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    same = ((got[0] - want[0]).abs() < 1e-3).all(1)
    rows = same if same.double().mean() >= 1 - _MOST_STRAY_ROWS else slice(None)
    return _error([g[rows] for g in got], [w[rows] for w in want])


class Trial(NamedTuple):
    work: str
    inputs: Sequence[Tensor]
    fused: Job
    plain: Job
    error: Callable[[Sequence[Tensor], Sequence[Tensor]], float] = _error


def _train(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, grad)


def _penalty(function: Callable[..., Tensor], *inputs: Tensor) -> Sequence[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    (slopes,) = torch.autograd.grad(function(*leaves).sum(), leaves[0], create_graph=True)
    return torch.autograd.grad(slopes.square().sum(), leaves)


def _skipping(function: Callable[..., Tensor], *inputs: Tensor) -> Sequence[Tensor]:
    """A GPU would skip far pairs unasked only at sizes that are too large for the reference."""
    with patch.dict(os.environ, SHALLOW_EXT_SKIP="1"):
        return _train(function, *inputs)


def _rbf_trials(device: str) -> Iterator[Trial]:
    randn = partial(torch.randn, device=device)

    def points(rows: int, centers: int, features: int, *per_center: int) -> Sequence[Tensor]:
        sigmas = (1 + torch.rand(centers, *per_center, device=device)) * features**0.5
        return randn(rows, features), randn(centers, features), sigmas

    def trial(name: str, shape: str, *inputs: Tensor, job: Job = _train) -> Trial:
        jobs = (partial(job, getattr(module, name)) for module in (functional, reference))
        return Trial(f"{name} and gradients, {shape}", inputs, next(jobs), next(jobs))

    for rows, centers, features in [(4096, 512, 3), (1024, 128, 32), (256, 96, 200)]:
        given, shape = points(rows, centers, features), f"{rows} x {centers} x {features}"
        yield trial("rbf", shape, randn(rows, centers), *given)
        yield trial("rbf_linear", shape, randn(rows, 2), *given, randn(2, centers), randn(2))
    yield trial("rbf_logsumexp", "2048 x 256 x 3", randn(2048), *points(2048, 256, 3))
    yield trial("rbf", "1024 x 128 x 9 widths", randn(1024, 128), *points(1024, 128, 9, 9))
    given = *points(1024, 256, 2), randn(1, 256)
    yield trial("rbf_linear", "1024 x 256 x 2 slopes", *given, job=_penalty)
    *places, sigmas = points(2048, 1024, 2)
    given = randn(2048, 1), *places, sigmas / 100, randn(1, 1024)
    yield trial("rbf_linear", "2048 x 1024 x 2 narrow", *given, job=_skipping)


def _rbm_trials(ratings: Ratings, device: str) -> Iterator[Trial]:
    def weights(visible: int) -> list[Tensor]:
        shapes = (100, visible), (1, 100), (1, visible)
        return [0.1 * torch.randn(shape, device=device) for shape in shapes]

    def chain(gibbs: Job, k: int, *inputs: Tensor) -> Sequence[Tensor]:
        return gibbs(*inputs, k, generator=torch.Generator(device).manual_seed(0))

    v0, model = ratings.to_dense().to(device), weights(ratings.shape[1])
    pixels = torch.rand(1024, 100, device=device).round()
    for kind, k, inputs in [("sparse", 10, (v0, *model)), ("dense", 2, (pixels, *weights(100)))]:
        jobs = (partial(chain, module.gibbs, k) for module in (functional, reference))
        work = "gibbs, k = {}, {} x {}, {}".format(k, *inputs[0].shape, kind)
        yield Trial(work, inputs, next(jobs), next(jobs), _chain_error)

    def of_gaussians(gibbs: Job, *inputs: Tensor) -> Sequence[Tensor]:
        return chain(partial(gibbs, log_sigma=inputs[3]), 2, *inputs)

    jobs = (partial(of_gaussians, module.gibbs) for module in (functional, reference))
    work = "gibbs, k = 2, 1024 x 100, Gaussian"
    yield Trial(work, (pixels, *weights(100)), next(jobs), next(jobs), _chain_error)

    vk, ph0, phk = reference.gibbs(v0, model[0], model[1], model[2], missing_as=0)
    assert isinstance(vk, Tensor)
    batch = Statistics(Ratings.from_dense(v0), Ratings.from_dense(vk), ph0, phk)

    def update(fused: bool, *dense: Tensor) -> Sequence[Tensor]:
        totals = [dense[0].new_zeros(weight.t().shape).t() for weight in model]
        if fused:
            add_gradients(totals, batch, 0.0, 1.0)
        else:
            add_contrastive_gradients(totals, dense[0], dense[1], dense[2], dense[3], 0.0, 1.0)
        return totals

    work = "update, {} x {}, sparse".format(*v0.shape)
    yield Trial(work, (v0, vk, ph0, phk), partial(update, True), partial(update, False))


def _milliseconds(job: Job, inputs: Sequence[Tensor]) -> float:
    """The median call of a twentieth of a second's, and of at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.05:
        start = time.perf_counter()
        job(*inputs)
        if not inputs[0].is_cpu:
            torch.accelerator.synchronize(inputs[0].device)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare(ratings: Ratings, device: str) -> pd.DataFrame:
    """A row for each trial. Its error is the worst result's, against the reference in float64."""
    rows = []
    for work, inputs, fused, plain, error in (*_rbf_trials(device), *_rbm_trials(ratings, device)):
        off = error(fused(*inputs), plain(*(tensor.double() for tensor in inputs)))
        ours, theirs = _milliseconds(fused, inputs), _milliseconds(plain, inputs)
        rows.append((work, ours, theirs, theirs / ours, off))
    return pd.DataFrame(rows, columns=["work", "fused ms", "reference ms", "speed-up", "error"])
