"""RBMs of every kind, and their exact laws, from the energies as the docs state them."""

import itertools
import math

import torch

from shallow_ext import RBM

KINDS = ["binary", "gaussian", "categorical"]


def model(kind, nv, nh, strength=1.0, states=3, **options):
    """Random, with logits of about that size."""
    own = {"binary": {"missing_as": 0}, "categorical": {"states": states}}.get(kind, {})
    rbm = RBM(nv, nh, visible=kind, **own | options).requires_grad_(False)
    for name, weight in rbm.named_parameters():
        size = {"W": 2 * strength / (nv + nh) ** 0.5, "log_sigma": 0.2, "U": nv**-0.5}.get(
            name, 0.7
        )
        weight.copy_(size * torch.randn(weight.shape))
    return rbm


def batch(rbm, rows, share=1.0):
    """With about that share of its entries present."""
    values = (
        torch.randn(rows, rbm.nv)
        if rbm.visible == "gaussian"
        else torch.randint(rbm.states or 2, (rows, rbm.nv))
    )
    return values.float().masked_fill(torch.rand(rows, rbm.nv) >= share, rbm.units().mark).to(rbm.W)


def every(count, base=2):
    return torch.tensor([*itertools.product(range(base), repeat=count)], dtype=torch.float64)


def energies(rbm, v):
    """(rows, 2^nh), for complete rows."""
    W, a, b = (weight.detach().cpu().double() for weight in rbm.weights()[:3])
    h, v = every(rbm.nh), v.cpu().double()
    if rbm.U is not None:
        a = a + rbm.U.detach().cpu().double().sum(1)
    if rbm.visible == "gaussian":
        variances = (2 * rbm.log_sigma.detach().cpu().double()).exp()
        own, inputs = ((v - b) ** 2 / (2 * variances)).sum(1), (v / variances) @ W.t()
    elif rbm.visible == "categorical":
        chosen = torch.arange(rbm.nv), v.long()
        own, inputs = -b[0][chosen].sum(1), W.permute(1, 2, 0)[chosen].sum(1)
    else:
        own, inputs = -v @ b[0], v @ W.t()
    return own[:, None] - (inputs + a) @ h.t()


def support(rbm):
    """Every visible state, or for Gaussian units a fine grid, and the log of each one's volume."""
    if rbm.visible != "gaussian":
        return every(rbm.nv, rbm.states or 2), 0
    return (every(rbm.nv, 161) - 80) / 4, rbm.nv * math.log(1 / 4)


def law(rbm, beta=1.0):
    """Those states, their probabilities, and log Z."""
    states, volume = support(rbm)
    logs = (-beta * energies(rbm, states)).logsumexp(1)
    return states, logs.softmax(0), logs.logsumexp(0) + volume


def assert_law(rbm, samples, states, chances, errors=5):
    """Each state's frequency, or Gaussian units' moments, within that many standard errors."""
    samples = samples.cpu().double()

    def features(v):
        if rbm.visible != "gaussian":
            return (v[:, None] == states).all(2).double()
        return torch.cat([v, (v[:, None] * v[..., None]).flatten(1), v.cos()], 1)

    want = chances @ features(states)
    spread = (chances @ (features(states) - want).square() / len(samples)).sqrt()
    assert ((features(samples).mean(0) - want).abs() <= errors * spread + 3 / len(samples)).all()


def two_modes(kind, nv=12, nh=12, **options):
    """All low or all high, with odds of about 1 to 4, and too far apart for a chain to cross."""
    rbm = model(kind, nv, nh, states=2, dtype=torch.float64, **options)
    rbm.W.fill_(3), rbm.a.fill_(-1.5 * nv + math.log(4) / nh), rbm.b.fill_(-1.5 * nh)
    if kind == "categorical":
        rbm.W[..., 0] = rbm.b[..., 0] = 0
    if kind == "gaussian":
        rbm.W.fill_(1), rbm.a.fill_(math.log(4) / nh), rbm.b.fill_(-nh / 2), rbm.log_sigma.zero_()
    return rbm.float()
