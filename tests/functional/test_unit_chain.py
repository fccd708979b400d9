"""The chain for every kind of unit, with clamping and temperatures."""

import random

import pytest
import torch
from support import make, oracle, rbms

from shallow_ext import RBM, Ratings, functional, reference

kinds = pytest.mark.parametrize("kind", rbms.KINDS)
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def check(rbm, v0, k, compressed=False, module=functional, **options):
    W, a, b = rbm.W, rbm.a, rbm.b
    options |= {"U": rbm.U, "log_sigma": rbm.log_sigma, "missing_as": rbm.missing_as}
    want, margins = oracle.gibbs(v0, W, a, b, k, make.next_key(W.device.type), **options)
    given = Ratings.from_dense(v0, rbm.visible) if compressed else v0
    vk, ph0, phk = module.gibbs(given, W, a, b, k, **options)
    got = vk.to_dense(rbm.visible) if compressed else vk, ph0, phk
    oracle.assert_chain(got, want, margins, rbm.visible == "gaussian")


@kinds
@dtypes
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("module", [functional, reference], ids=["kernels", "reference"])
def test_sample_by_sample(target, kind, dtype, compressed, module):
    rbm = rbms.model(kind, 37, 19, device=target, dtype=dtype, conditional=True)
    v0 = rbms.batch(rbm, 50, 0.7)
    v0[3] = rbm.units().mark
    clamp, beta = torch.rand(50, 37, device=target) < 0.3, 0.1 + 2 * torch.rand(50, device=target)
    check(rbm, v0, 3, compressed, module, clamp=clamp, beta=beta)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(target, threads, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    threads(draw.choice([1, 2, 5]))
    kind, sizes = draw.choice(rbms.KINDS), draw.choices([1, 2, 15, 16, 33, 130, 300], k=2)
    own = {"missing_as": draw.choice([-1, 0, 0.4])} if kind == "binary" else {}
    rbm = rbms.model(
        kind,
        *sizes,
        draw.choice([1, 8]),
        draw.choice([2, 5, 21]),
        device=target,
        dtype=torch.float64,
        **own,
    )
    v0 = rbms.batch(rbm, draw.choice([1, 9, 80]), draw.choice([0.1, 0.9, 1]))
    clamp = torch.rand(sizes[0], device=target) < 0.2 if draw.random() < 0.5 else None
    options = {
        "clamp": clamp,
        "beta": draw.choice([0.5, 1.1]),
        "row_ids": torch.arange(len(v0), device=target) + 2**33,
    }
    check(rbm, v0, draw.choice([1, 2, 35]), draw.random() < 0.5, **options)


@pytest.mark.parametrize("missing_as", [-1, 0.3, None])
@pytest.mark.parametrize("strength", [1, 20])
@dtypes
def test_long_dense_chains_with_many_flips_and_with_few(target, dtype, strength, missing_as):
    rbm = rbms.model("binary", 60, 25, strength, missing_as=missing_as, device=target, dtype=dtype)
    check(rbm, rbms.batch(rbm, 40, 1 if missing_as is None else 0.9), 70)


def test_rounding_does_not_drift_over_a_hundred_thousand_steps(device):
    """With the same uniforms, float32 must end where float64 does."""
    rbm = rbms.model("binary", 12, 24, 3, missing_as=None, device=device)
    rbm.a.copy_(3 * torch.randn(1, 24).sign() - rbm.W.sum(1).cpu() / 2)
    v0 = rbms.batch(rbm, 8)
    torch.manual_seed(1)
    vk, _, phk = rbm.gibbs(v0, 100_000)
    oracle.assert_values(phk, rbm.double()(vk.double()), torch.float32)
    torch.manual_seed(1)
    assert torch.equal(vk.double(), rbm.gibbs(v0.double(), 100_000).vk)


@kinds
def test_results_do_not_depend_on_threads_or_on_the_batch(target, threads, kind):
    rbm = rbms.model(kind, 90, 40, 5, device=target)
    v0, found = rbms.batch(rbm, 100, 0.9), []
    for count, rows in ((1, 100), (3, 100), (2, 7)):
        threads(count)
        torch.manual_seed(1)
        found.append([part[:7].nan_to_num() for part in rbm.gibbs(v0[:rows], 9, beta=0.9)])
    torch.testing.assert_close(found[1:], found[:2], atol=0, rtol=0)


@kinds
@pytest.mark.parametrize("beta", [1, 0.4])
def test_the_chain_has_the_exact_law(target, kind, beta):
    rbm = rbms.model(kind, 2, 3, device=target)
    vk = rbm.gibbs(rbms.batch(rbm, 20_000), 30, beta=beta).vk
    rbms.assert_law(rbm, vk, *rbms.law(rbm, beta)[:2])


@kinds
def test_a_clamped_chain_has_the_conditional_law(target, kind):
    rbm = rbms.model(kind, 2, 3, device=target)
    v0, clamp = torch.ones(20_000, 2, device=target), torch.tensor([True, False], device=target)
    states, chances, _ = rbms.law(rbm)
    chances = chances * (states[:, 0] == 1)
    rbms.assert_law(rbm, rbm.gibbs(v0, 30, clamp=clamp).vk, states, chances / chances.sum())


def test_no_clamp_and_a_beta_of_one_draw_the_plain_chain(target):
    rbm = rbms.model("binary", 50, 20, missing_as=-1, device=target, dtype=torch.float64)
    v0, found = rbms.batch(rbm, 30, 0.5), []
    for options in ({}, {"clamp": v0 > 5}, {"beta": torch.ones(30, device=target)}):
        torch.manual_seed(1)
        found.append(rbm.gibbs(v0, 4, **options))
    torch.testing.assert_close(found[1:], found[:2])


@kinds
def test_one_layer_at_a_time(target, kind):
    rbm = rbms.model(kind, 11, 6, device=target, dtype=torch.float64)
    v, h = rbms.batch(rbm, 8, 0.8).view(2, 4, 11), torch.rand(2, 4, 6).to(rbm.W)
    found = []
    for module in (functional, reference):
        torch.manual_seed(1)
        own = {"log_sigma": rbm.log_sigma}
        found.append(module.sample_h(v, rbm.W, rbm.a, missing_as=rbm.missing_as, **own))
        found[-1] += module.sample_v(h, rbm.W, rbm.b, **own)
    torch.testing.assert_close(*found, atol=1e-5, rtol=0)
    oracle.assert_values(found[0][0], rbm(v))
    assert found[0][2].shape == (2, 4, *rbm.W.shape[1:])


def test_gaussian_tails(target):
    rbm = RBM(1000, 1, visible="gaussian", device=target)
    draws = rbm.sample_v(torch.zeros(3000, 1, device=target))[1].double()
    for edge in (-3.9, -1, 0, 3, 3.9):
        want = torch.special.ndtr(torch.tensor(edge).double()).item()
        assert abs((draws < edge).double().mean() - want) < 5 * (want * (1 - want) / 3e6) ** 0.5


@pytest.mark.parametrize(
    "dtype", [torch.int64, torch.uint8, torch.float64, torch.bfloat16], ids=str
)
def test_categories_of_any_dtype(device, dtype):
    rbm, found = rbms.model("categorical", 9, 4, device=device), []
    v0 = rbms.batch(rbm, 5)
    for given in (v0, v0.to(dtype)):
        torch.manual_seed(1)
        found.append(rbm.gibbs(given, 2).vk)
    assert found[1].dtype == dtype
    assert torch.equal(found[0], found[1].float())


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.bfloat16], ids=str)
def test_a_dtype_that_counts_too_few_states_is_widened(device, dtype):
    rbm = rbms.model("categorical", 2, 2, states=300, device=device)
    rbm.b[..., 299] = 100
    assert rbm.gibbs(torch.ones(1, 2, device=device, dtype=dtype)).vk.tolist() == [[299, 299]]


@kinds
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bits_give_the_float32_result_rounded(device, kind, dtype):
    rbm, found = rbms.model(kind, 9, 4, device=device, dtype=dtype), []
    v0 = rbms.batch(rbm, 5)
    for wanted in (dtype, torch.float32):
        torch.manual_seed(1)
        found.append([t.to(dtype) for t in rbm.to(wanted).gibbs(v0.to(wanted), 2, beta=0.5)])
    torch.testing.assert_close(*found, atol=0, rtol=0)


@kinds
def test_a_nan_weight_shows_and_no_rows_is_no_error(target, kind):
    rbm = rbms.model(kind, 9, 4, device=target)
    assert rbm.gibbs(rbms.batch(rbm, 0), beta=0.5).phk.shape == (0, 4)
    rbm.W[1, 2] = torch.nan
    vk, _, phk = rbm.gibbs(rbms.batch(rbm, 5), 2, beta=0.5)
    assert vk.isnan().all()
    assert phk.isnan().all()


@kinds
def test_it_compiles(device, kind):
    rbm, found = rbms.model(kind, 9, 4, device=device), []
    v0, clamp = rbms.batch(rbm, 5), torch.arange(9, device=device) < 3
    torch.compiler.reset()
    for gibbs in (rbm.gibbs, torch.compile(rbm.gibbs, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        found.append(gibbs(v0, 2, clamp=clamp, beta=0.5))
    torch.testing.assert_close(*found)


ONES = torch.ones(2, 3)


@pytest.mark.parametrize("module", [functional, reference], ids=["kernels", "reference"])
@pytest.mark.parametrize(
    ("kind", "v0", "options", "error", "message"),
    [
        ("categorical", 3 * ONES, {}, ValueError, "holds 3, but .* from 0 to 2"),
        ("categorical", ONES / 2, {}, ValueError, "holds 0.5"),
        ("categorical", ONES * torch.nan, {}, ValueError, "holds nan"),
        ("categorical", ONES, {"missing_as": 0}, ValueError, "only binary units"),
        ("gaussian", ONES * torch.inf, {}, ValueError, "holds inf"),
        ("gaussian", ONES.double(), {}, ValueError, "dtype float64"),
        ("gaussian", ONES, {"beta": 0}, ValueError, "above 0 for Gaussian"),
        ("binary", 2 * ONES, {"beta": 0.5}, ValueError, "binarise"),
        ("binary", ONES, {"beta": torch.tensor([1, -1])}, ValueError, "beta holds -1"),
        ("binary", ONES, {"beta": torch.nan}, ValueError, "beta holds nan"),
        ("binary", ONES, {"beta": torch.ones(3)}, ValueError, r"beta has shape \(3,\)"),
        ("binary", ONES, {"beta": [1, 1]}, TypeError, "beta has type list"),
        ("binary", ONES, {"clamp": ONES}, TypeError, "must be a mask"),
        ("binary", ONES, {"clamp": ONES.t().bool()}, ValueError, "must broadcast"),
        ("binary", ONES, {"beta": 2, "k": 0}, ValueError, "k is 0"),
    ],
)
def test_bad_arguments(module, kind, v0, options, error, message):
    rbm = rbms.model(kind, 3, 2)
    with pytest.raises(error, match=message):
        module.gibbs(v0, rbm.W, rbm.a, rbm.b, log_sigma=rbm.log_sigma, **options)
