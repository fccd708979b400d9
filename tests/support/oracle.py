"""What the kernels' results are held against. Everything here runs in float64 on the CPU."""

import numpy as np
import torch

from shallow_ext import reference
from shallow_ext.chain import checked_chain, checked_units
from shallow_ext.reference.rbm import draws_of, fields_of


def assert_values(got, want, dtype=None):
    """The accuracy promise for values, or its float64 counterpart. NaN never passes."""
    single = (dtype or got.dtype) != torch.float64
    absolute, relative = (1e-5, 2e-5) if single else (1e-12, 1e-12)
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    torch.testing.assert_close(got, want, atol=absolute, rtol=relative)


def assert_gradient(got, want, scale=None):
    """The promise for a gradient: within 1e-4 of its norm, or of `scale` where its terms cancel."""
    share = 1e-11 if got.dtype == torch.float64 else 1e-4
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    assert got.shape == want.shape
    error, allowed = (got - want).norm(), share * (want.norm() if scale is None else scale)
    assert error <= allowed, f"off by {error:.3g}, where {allowed:.3g} is allowed"


def with_gradients(function, inputs, grad, **options):
    """function(*inputs), and its gradient in each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*leaves, **options)
    return out.detach(), torch.autograd.grad(out, leaves, grad.to(out))


def expected(name, inputs, grad, **options):
    """The reference function of that name in float64: its values and its gradients."""
    doubles = [tensor.cpu().double() for tensor in inputs]
    return with_gradients(getattr(reference, name), doubles, grad, **options)


def philox(counter, key):
    """Philox4x32-10 of four arrays of counter words and a 64-bit key."""
    low = np.uint64(0xFFFFFFFF)
    c0, c1, c2, c3 = (np.asarray(word, dtype=np.uint64) for word in counter)
    k0, k1 = key & 0xFFFFFFFF, key >> 32 & 0xFFFFFFFF
    for _ in range(10):
        p0, p1 = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c2 = p1 >> np.uint64(32) ^ c1 ^ np.uint64(k0), p0 >> np.uint64(32) ^ c3 ^ np.uint64(k1)
        c1, c3 = p1 & low, p0 & low
        k0, k1 = (k0 + 0x9E3779B9) & 0xFFFFFFFF, (k1 + 0xBB67AE85) & 0xFFFFFFFF
    return np.stack(np.broadcast_arrays(c0, c1, c2, c3))


def uniforms(key, drawn, step, layer, row_ids=None):
    """The kernels' uniforms for a matrix of units, numbered among those that `drawn` marks."""
    rows = np.arange(len(drawn)) if row_ids is None else row_ids.cpu().numpy()
    rows = rows.astype(np.uint64)[:, None]
    positions = (drawn.cpu().numpy().cumsum(1) - 1).clip(0)
    stream = 2 * step + (layer == "visible")
    words = philox(
        (positions // 4, stream, rows & np.uint64(2**32 - 1), rows >> np.uint64(32)), key
    )
    chosen = np.take_along_axis(words, (positions % 4)[None], 0)[0]
    return torch.from_numpy((chosen >> np.uint64(8)) * 2.0**-24)


def gibbs(v0, W, a, b, k, key, missing_as=-1.0, U=None, row_ids=None, log_sigma=None, **options):
    """The reference chain on the kernels' uniforms, and each row's closest call.

    A draw within rounding of its threshold may go either way, and the rest of its row with it.
    """
    given = (t if t is None else t.detach().cpu().double() for t in (v0, W, a, b, U, log_sigma))
    v0, W, a, b, U, log_sigma = given
    options = {name: t.cpu() if torch.is_tensor(t) else t for name, t in options.items()}
    units = checked_units(W, a, b, U, log_sigma, missing_as)
    chain = checked_chain(units, v0, W, a, b, U, k, **options)
    margins = torch.ones(len(v0), dtype=torch.float64)
    rated, hidden = ~units.missing(v0), torch.ones(len(v0), len(W), dtype=torch.bool)

    def source(step, layer):
        return uniforms(key, hidden if layer == "hidden" else rated, step, layer, row_ids)

    def note(thresholds, u, counts):
        margins.copy_(margins.minimum((u - thresholds).abs().masked_fill(~counts, 1).amin(1)))

    beta = 1 if chain.beta is None else chain.beta[:, None]
    vk, starts = v0, []
    for step in range(k):  # one at a time, to see each threshold
        one = chain._replace(v0=vk, k=1)
        vk, chances, phk, _ = draws_of(one, lambda _, layer, step=step: source(step, layer))
        starts.append(chances)
        note(chances, u := source(step, "hidden"), hidden)
        fields, u = fields_of((u < chances).double(), W, b), source(step, "visible")
        if W.dim() == 3:
            sums = (fields * torch.as_tensor(beta)[..., None]).softmax(2).cumsum(2)
            for running in sums[..., :-1].unbind(2):
                note(running, u, rated)
        elif log_sigma is None:
            note((beta * fields).sigmoid(), u, rated)
    return reference.GibbsResult(vk, starts[0], phk), margins


def assert_chain(got, want, margins, gaussian=False):
    """`got` is (vk, ph0, phk) with a dense vk; `want` and `margins` come from `gibbs`.

    Gaussian draws have float32's precision in every dtype, and so has what follows from them.
    """
    vk, ph0, phk = (tensor.cpu() for tensor in got)
    dtype = torch.float32 if gaussian else ph0.dtype
    clear = margins > (1e-12 if dtype == torch.float64 else 3e-6)
    assert clear.double().mean() >= 0.7, "too few rows are left to compare"
    assert_values(ph0, want.ph0)
    if gaussian:
        assert torch.equal(vk.isnan(), want.vk.isnan())
        assert_values(vk[clear].nan_to_num(), want.vk[clear].nan_to_num(), dtype)
    else:
        assert torch.equal(vk[clear].double(), want.vk[clear])
    assert_values(phk[clear], want.phk[clear], dtype)


def contrastive_gradients(v0, vk, ph0, phk, missing_as):
    """The gradients of [W, a, b, U], summed over a dense batch."""
    v0, vk, ph0, phk = (tensor.cpu().double() for tensor in (v0, vk, ph0, phk))
    missing = v0 < 0
    v0, vk = v0.masked_fill(missing, missing_as), vk.masked_fill(missing, missing_as)
    return [
        ph0.T @ v0 - phk.T @ vk,
        (ph0 - phk).sum(0, keepdim=True),
        (v0 - vk).sum(0, keepdim=True),
        (ph0 - phk).T @ (~missing).double(),
    ]


def momentum_step(parameters, velocities, gradients, rate, momentum, shrink):
    """One step for every weight of [W, a, b] or [W, a, b, U], in place."""
    for index, (weight, velocity) in enumerate(zip(parameters, velocities, strict=True)):
        decay = shrink * weight if index in (0, 3) else 0
        velocity.copy_(momentum * velocity + rate * gradients[index] - decay)
        weight += velocity
