"""Skipping far pairs changes no answer."""

import random
from functools import partial

import pytest
import torch
from support import forms, oracle, scenes

from shallow_ext import functional, reference

pytestmark = pytest.mark.usefixtures("skipping")
results = pytest.mark.parametrize("result", scenes.SUMMED)
all_widths = pytest.mark.parametrize("widths", forms.WIDTHS)
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
SIZES = (700, 300, 2, 3)


def both_ways(skipping, job):
    """With far pairs skipped, and with all pairs."""
    found = []
    for setting in "10":
        skipping(setting)
        found.append(job())
    return found


def check(skipping, result, tensors, kernel="gaussian"):
    (out, grads), (want, want_grads) = both_ways(
        skipping, partial(forms.with_gradients, functional, result, tensors, kernel)
    )
    oracle.assert_values(out, want)
    for name, expected in want_grads.items():
        oracle.assert_gradient(grads[name], expected)


@results
@all_widths
@dtypes
@pytest.mark.parametrize("kernel", scenes.NARROW)
def test_every_form(target, skipping, result, widths, kernel, dtype):
    tensors = scenes.problem(result, widths, SIZES, kernel, device=target, dtype=dtype)
    if dtype == torch.float64 and kernel != "wendland":
        tensors["sigmas"] /= 3
    check(skipping, result, tensors, kernel)


@results
@all_widths
@pytest.mark.parametrize("layout", scenes.LAYOUTS)
def test_every_layout_against_the_reference(target, result, widths, layout):
    tensors = scenes.problem(result, widths, (500, 200, 3, 2), layout=layout, dtype=torch.float64)
    tensors["sigmas"] /= 3
    there = {name: tensor.to(target) for name, tensor in tensors.items()}
    (out, grads), (want, want_grads) = (
        forms.with_gradients(module, result, given)
        for module, given in ((functional, there), (reference, tensors))
    )
    torch.testing.assert_close(out.cpu(), want, atol=1e-10, rtol=1e-10)
    for name, expected in want_grads.items():
        oracle.assert_gradient(grads[name], expected, expected.norm().clamp_min(100))


@pytest.mark.parametrize("seed", range(30))
def test_random_problems(target, skipping, threads, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    threads(draw.choice([1, 2, 5]))
    sizes = *draw.choices([9, 33, 97, 200, 1300], k=2), draw.randint(1, 4), draw.choice([1, 2, 37])
    result, kernel = draw.choice(scenes.SUMMED), draw.choice([*scenes.NARROW])
    items = draw.choice([(), (), (3,), (11,)])
    options = {"kernel": kernel, "items": items, "device": target, "dtype": torch.float64}
    check(
        skipping,
        result,
        scenes.problem(result, draw.choice(forms.WIDTHS), sizes, **options),
        kernel,
    )


@all_widths
@dtypes
@pytest.mark.parametrize("kernel", scenes.NARROW)
def test_a_tiny_density_keeps_its_digits(target, skipping, widths, kernel, dtype):
    """Rows lie on a line, so that each block's box is tight, at every distance from a centre."""
    tensors = scenes.problem("layer", widths, (6000, 8, 2, 1), kernel, device=target, dtype=dtype)
    tensors["sigmas"][:] = tensors["sigmas"][0]
    tensors["centers"].zero_()
    tensors["x"][:] = torch.linspace(0, 2 * dtype.itemsize / 8, 6000)[:, None] ** 2
    tensors["weight"].fill_(1e12)
    del tensors["bias"]
    out, want = both_ways(skipping, partial(forms.call, functional, "layer", tensors, kernel))
    assert want.min() == 0
    assert want[want > 0].min() < (1e3 if kernel == "wendland" else 1e-20)
    torch.testing.assert_close(out, want, atol=0, rtol=1e-6)


@pytest.mark.parametrize("result", ["normalized layer", "logsumexp"])
@pytest.mark.parametrize("weights", [[-1e4, 0, 3e3], [1e10], [-torch.inf, 0], [-3.4e38]], ids=str)
@pytest.mark.parametrize("kernel", ["gaussian", "matern52", "wendland"])
def test_far_rows_and_log_weights_of_any_size(target, skipping, result, weights, kernel):
    tensors = scenes.problem(result, "center", SIZES, kernel, device=target)
    tensors["log_weights"] = torch.tensor(weights * 300, device=target)[:300]
    tensors["x"][:200] *= torch.logspace(0, 6, 200, device=target)[:, None]
    check(skipping, result, tensors, kernel)


@results
@pytest.mark.parametrize("widths", ["center", "full"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30, 0], ids=str)
@pytest.mark.parametrize("name", ["x", "centers", "sigmas", "weight", "log_weights", "grad"])
def test_nan_and_infinity_show_where_they_do_with_all_pairs(
    target, skipping, result, widths, name, value
):
    tensors = scenes.problem(result, widths, (300, 100, 2, 2), device=target)
    grad = torch.ones_like(forms.call(functional, result, tensors))
    spoiled = (tensors | {"grad": grad}).get(name, tensors["x"])
    spoiled[(1,) * spoiled.dim()] = value

    def function(*leaves):
        return forms.call(functional, result, dict(zip(tensors, leaves, strict=True)))

    (out, grads), (want, want_grads) = both_ways(
        skipping, partial(oracle.with_gradients, function, tensors.values(), grad)
    )
    for got, expected in zip((out, *grads), (want, *want_grads), strict=True):
        assert torch.equal(got.isnan(), expected.isnan())
        assert torch.equal(got.isinf(), expected.isinf())
    oracle.assert_values(out.nan_to_num(0, 0, 0), want.nan_to_num(0, 0, 0))


@pytest.mark.parametrize("scale", [1e-13, 1e15])
@results
def test_other_scales(target, skipping, result, scale):
    tensors = scenes.problem(result, "center", SIZES, device=target)
    for name in ("x", "centers", "sigmas"):
        tensors[name] *= scale
    check(skipping, result, tensors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bits_and_strides(target, dtype):
    tensors = scenes.problem("layer", "center", SIZES, device=target, dtype=dtype)
    inputs = [tensor.t().contiguous().t() for tensor in tensors.values()]
    grad = torch.ones(()).expand(700, 3)
    out, grads = oracle.with_gradients(functional.rbf_linear, inputs, grad)
    want, want_grads = oracle.with_gradients(
        functional.rbf_linear, [t.float() for t in inputs], grad
    )
    assert all(map(torch.equal, (out, *grads), (t.to(dtype) for t in (want, *want_grads))))


@pytest.mark.parametrize("moved", [[[0]], [[0], [0]], [[0], [0, 1, 2, 3]], [[0]] * 4], ids=str)
@pytest.mark.parametrize("kernel", scenes.NARROW)
def test_higher_derivatives(target, skipping, kernel, moved):
    tensors = scenes.problem("layer", "center", SIZES, kernel, device=target)
    inputs = [*tensors.values(), torch.randn(700, 3, device=target)]
    function = partial(functional.rbf_linear, kernel=kernel)
    found = both_ways(skipping, partial(scenes.derivatives, function, inputs, moved))
    for got, want in zip(*found, strict=True):
        oracle.assert_gradient(got, want)


@results
def test_a_large_problem_skips_unasked_and_repeats_exactly(device, skipping, result):
    sizes = (30_000, 3000, 2, 2) if device == "cpu" else (400_000, 20_000, 2, 2)
    tensors = scenes.problem(result, "center", sizes, device=device)
    tensors["sigmas"] /= 2
    found = []
    for setting in ("auto", "1", "0"):
        skipping(setting)
        found.append(forms.with_gradients(functional, result, tensors)[1]["centers"])
    assert torch.equal(found[0], found[1])
    assert not torch.equal(found[0], found[2])  # whose sums are in another order
    oracle.assert_gradient(found[0], found[2])


def test_a_wrong_setting_is_refused(device, skipping):
    skipping("yes")
    with pytest.raises(ValueError, match="SHALLOW_EXT_SKIP is 'yes'"):
        forms.call(functional, "layer", scenes.problem("layer", "center", SIZES, device=device))
