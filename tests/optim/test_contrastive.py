"""Lazy momentum and decay, against the same steps taken in full."""

import pytest
import torch
from support import make, oracle

from shallow_ext import RBM, Ratings
from shallow_ext.optim.contrastive import ContrastiveOptimizer


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("momentum", "shrink"), [(0, 0), (0.9, 0), (0, 0.02), (0.9, 0.02)])
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize(("nv", "nh", "sparse"), [(900, 37, True), (70, 200, True), (70, 9, False)])
def test_every_step_by_value(target, nv, nh, sparse, missing_as, momentum, shrink, dtype):
    rbm = RBM(nv, nh, missing_as=missing_as, conditional=nh == 37, device=target, dtype=dtype)
    want = [weight.detach().to("cpu", torch.float64, copy=True) for weight in rbm.weights()]
    velocities = [torch.zeros_like(weight) for weight in want]
    for matrix in rbm.weights()[::3]:
        matrix.data = matrix.data.t().contiguous().t()
    optimizer = ContrastiveOptimizer(rbm.weights(), missing_as, momentum, shrink)
    for step in range(12):
        v0 = make.ratings(9, nv, 0.03 * (step != 4), device=target, dtype=dtype)
        batch = Ratings.from_dense(v0)
        optimizer.catch_up(batch)
        given = batch if sparse else v0
        vk, ph0, phk = rbm.gibbs(given)
        optimizer.step(given, vk, ph0, phk, 0.03)
        gradients = oracle.contrastive_gradients(v0, vk.to_dense(), ph0, phk, missing_as)
        oracle.momentum_step(want, velocities, gradients, 0.03, momentum, shrink)
    optimizer.catch_up()
    for got, expected in zip(rbm.weights(), want, strict=True):
        oracle.assert_values(got, expected)
