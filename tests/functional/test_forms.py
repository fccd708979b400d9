"""Reductions, forms of width and batches, beside the reference and beside plain formulas."""

import math
import random

import pytest
import torch
from support import forms, oracle
from support.radials import CURVATURES, DECAYING, FORMULAS
from torch.autograd import gradcheck, gradgradcheck
from torch.autograd.functional import hessian

from shallow_ext import functional, reference
from shallow_ext.functional import KERNELS, rbf, rbf_linear, rbf_logsumexp

results = pytest.mark.parametrize("result", forms.RESULTS)
all_widths = pytest.mark.parametrize("widths", forms.WIDTHS)
both = pytest.mark.parametrize("module", [functional, reference], ids=["fused", "reference"])
NORMALIZED = [result for result, (_, normalized) in forms.RESULTS.items() if normalized]


def check(result, tensors, kernel="gaussian", wanted=None, module=functional):
    got, grads = forms.with_gradients(module, result, tensors, kernel, wanted)
    want, expected = forms.with_gradients(reference, result, forms.doubled(tensors), kernel, wanted)
    oracle.assert_values(got, want)
    for name, grad in grads.items():
        oracle.assert_gradient(grad, expected[name])


def fitted_to(kernel, tensors):
    """`wendland` must reach most centres, and the growing functions must stay near 1."""
    scale = 1 if kernel in DECAYING and kernel != "wendland" else 3
    return tensors | {"sigmas": scale * tensors["sigmas"]}


@all_widths
@pytest.mark.parametrize(
    ("result", "kernel"),
    [(r, k) for r in forms.RESULTS for k in (DECAYING if r in NORMALIZED else KERNELS)],
)
def test_every_combination(target, result, widths, kernel):
    for dtype in (torch.float32, torch.float64):
        tensors = forms.problem(result, widths, (29, 37, 3, 2), (2,), device=target, dtype=dtype)
        tensors["x"][:, :5] = tensors["centers"][:, :5]
        check(result, fitted_to(kernel, tensors), kernel)


@pytest.mark.parametrize("seed", range(80))
def test_random_problems(target, threads, seed):
    draw = random.Random(seed)
    threads(draw.choice([1, 2, 5]))
    result, widths = draw.choice(list(forms.RESULTS)), draw.choice(forms.WIDTHS)
    items = draw.choice([(), (), (1,), (3,), (21,)])
    most = 60 if items == (21,) else 700
    features = draw.randint(1, 6) if widths == "full" else round(300 ** draw.random())
    sizes = round(most ** draw.random()), 1 + round(most ** draw.random()), features
    dtype = draw.choice([torch.float32, torch.float64])
    outputs = round(40 ** draw.random())
    tensors = forms.problem(result, widths, (*sizes, outputs), items, device=target, dtype=dtype)
    tensors["x"] += (offset := draw.choice([0, 1e4]))
    tensors["centers"] += offset
    if draw.random() < 0.3:
        tensors["x"] = tensors["x"].mT.contiguous().mT
    kernel = draw.choice(DECAYING)
    wanted = draw.sample(list(tensors), draw.randint(1, len(tensors)))
    check(result, fitted_to(kernel, tensors), kernel, wanted)


@results
@all_widths
@pytest.mark.parametrize("sizes", [(3, 140_000, 2, 2), (60_000, 3, 2, 2)], ids=str)
def test_long_sums(target, threads, result, widths, sizes):
    threads(3)
    check(result, forms.problem(result, widths, sizes, device=target))


@results
@pytest.mark.parametrize("widths", ["center", "feature"])
@pytest.mark.parametrize("sizes", [(2100, 2, 181, 1), (3, 1501, 100, 2), (90, 83, 130, 3)], ids=str)
def test_wide_inputs_keep_their_distances(target, result, widths, sizes):
    tensors = forms.problem(result, widths, sizes, (2,), device=target)
    tensors["x"][:, :2] = tensors["centers"][:, :2]
    check(result, tensors)


@results
@all_widths
@pytest.mark.parametrize("scale", [1e-14, 1e14])
def test_tiny_and_huge_units(target, result, widths, scale):
    tensors = forms.problem(result, widths, (20, 19, 3, 2), device=target)
    tensors |= {name: scale * tensors[name] for name in ("x", "centers", "sigmas")}
    for kernel in ("gaussian", "exponential", "inverse_quadratic"):
        check(result, tensors, kernel)


@both
@pytest.mark.parametrize("kernel", DECAYING)
def test_the_documented_reductions(target, module, kernel):
    us, weights = [0, 0.02, 0.3, 0.49, 0.7, 0.99], [1, 2, 3, 0.5, 0, 4]
    terms = torch.tensor([w * FORMULAS[kernel](u) for u, w in zip(us, weights, strict=True)])
    centers = 2 * torch.tensor(us, device=target)[:, None]
    given = centers[:1], centers, 2, kernel
    log_weights = torch.tensor(weights, device=target).log()
    shares = module.rbf(*given, normalized=True, log_weights=log_weights)
    oracle.assert_values(shares[0], terms / terms.sum())
    oracle.assert_values(
        module.rbf_logsumexp(*given, log_weights=log_weights)[0], terms.sum().log()
    )


@both
@pytest.mark.parametrize("features", [1, 4, 7])
def test_widths_are_those_of_torch_distributions(target, module, features):
    tensors = forms.problem("values", "full", (9, 5, features, 0), device=target)
    x, centers, sigmas = tensors.values()
    sigmas.diagonal(0, 1, 2).abs_()
    diagonals = sigmas.diagonal(0, 1, 2)
    spoilt = sigmas + torch.full_like(sigmas, torch.nan).triu(1)
    for given, lower in [
        (spoilt, sigmas.tril()),
        (diagonals, diagonals.diag_embed()),
        (diagonals[:1], diagonals[:1].diag_embed()),
        (diagonals[0, :1], diagonals[0, 0] * torch.eye(features, device=target)),
    ]:
        normal = torch.distributions.MultivariateNormal(centers, scale_tril=lower)
        want = (normal.log_prob(x[:, None]) - normal.log_prob(centers)).exp()
        oracle.assert_values(module.rbf(x, centers, given), want)


@results
@pytest.mark.parametrize(
    "shape", [(), (1,), (3, 1), (1, 1), (3, 5), (1, 5), (3, 1, 2), (1, 5, 2), (1, 5, 2, 2)], ids=str
)
def test_a_batch_is_its_items_in_turn(device, result, shape):
    tensors = forms.problem(result, "center", (4, 5, 2, 3), (3,), device=device)
    tensors["sigmas"] = 1 + torch.rand(shape, device=device)
    shared = {name: tensors.pop(name)[0] for name in ("weight", "log_weights") if name in tensors}
    if len(shape) < 2:
        shared["sigmas"] = tensors.pop("sigmas")
    check(result, tensors | shared)
    for item, got in enumerate(forms.call(functional, result, tensors | shared)):
        own = {name: tensor[item % len(tensor)] for name, tensor in tensors.items()}
        oracle.assert_values(got, forms.call(functional, result, own | shared))


@both
@all_widths
@pytest.mark.parametrize("sizes", [(30, 3, 2), (30, 300, 3), (150, 130, 64), (3, 40, 300)], ids=str)
def test_far_rows_belong_to_their_nearest_centre(target, module, widths, sizes):
    tensors = forms.problem("normalized layer", widths, (*sizes, 3), device=target)
    x, centers = 30 * tensors["x"], tensors["centers"]
    if widths == "full" and sizes[2] > 4:
        x, centers = x[:, :4], centers[:, :4]
    sigmas = {"center": torch.ones(1), "feature": torch.ones_like(centers)}.get(
        widths, torch.eye(x.shape[1]).expand(len(centers), -1, -1)
    )
    tensors |= {"x": x, "centers": centers, "sigmas": 3e-5 * sigmas.to(x)}
    nearest = torch.cdist(x.double(), centers.double()).argmin(1)
    out, grads = forms.with_gradients(module, "normalized layer", tensors)
    oracle.assert_values(out, tensors["weight"].t()[nearest] + tensors["bias"])
    assert not any(grads[name].any() for name in ("x", "centers", "sigmas", "log_weights"))
    del tensors["weight"], tensors["bias"]
    shares = forms.call(module, "normalized values", tensors)
    assert torch.equal(shares, torch.eye(len(centers), device=target)[nearest])
    check("logsumexp", tensors, module=module)


@both
@pytest.mark.parametrize("kernel", [name for name in DECAYING if name != "wendland"])
@pytest.mark.parametrize("distance", [1e6, 1e17])
def test_equally_far_centres_share_a_row(target, module, kernel, distance):
    centers = torch.tensor([[distance], [-distance]], device=target)
    x = torch.zeros(1, 1, device=target, requires_grad=True)
    assert module.rbf(x, centers, 1, kernel, normalized=True).tolist() == [[0.5, 0.5]]
    total = module.rbf_logsumexp(x, centers, 1, kernel)
    oracle.assert_values(total, reference.rbf_logsumexp(x.double(), centers.double(), 1, kernel))


@both
@all_widths
@pytest.mark.parametrize("result", NORMALIZED)
@pytest.mark.parametrize("cause", ["support", "weights"])
def test_a_row_with_no_terms(target, module, result, widths, cause):
    tensors = forms.problem(result, widths, (3, 21, 2, 2), device=target)
    tensors["x" if cause == "support" else "log_weights"] -= 1e3 if cause == "support" else math.inf
    out, grads = forms.with_gradients(module, result, tensors, "wendland")
    want = -math.inf if result == "logsumexp" else tensors.get("bias", 0)
    assert (out == want).all()
    assert not any(grad.any() for name, grad in grads.items() if name != "bias")


@both
@pytest.mark.parametrize("result", NORMALIZED)
def test_a_weight_of_zero_leaves_its_centre_out(target, module, result):
    tensors = forms.problem(result, "center", (7, 600, 2, 2), device=target)
    tensors["log_weights"][:300] = -math.inf
    check(result, tensors, module=module)


@pytest.mark.parametrize("widths", ["center", "feature"])
@pytest.mark.parametrize("kernel", DECAYING)
def test_a_width_of_zero(target, widths, kernel):
    tensors = forms.problem("normalized values", widths, (4, 3, 2, 0), device=target)
    tensors["sigmas"] *= 5
    tensors["sigmas"][0], tensors["x"][0] = 0, tensors["centers"][0]
    out, grads = forms.with_gradients(functional, "normalized values", tensors, kernel)
    want = forms.call(reference, "normalized values", forms.doubled(tensors), kernel)
    oracle.assert_values(out, want)
    assert all(grad.isfinite().all() for grad in grads.values())


@results
@all_widths
def test_a_nan_stays_in_its_row(target, result, widths):
    tensors = forms.problem(result, widths, (14, 19, 2, 2), (2,), device=target)
    tensors["x"][1, 3, 0] = math.nan
    out, grads = forms.with_gradients(functional, result, tensors)
    for found in (out.reshape(2, 14, -1), grads["x"]):
        assert found[1, 3].isnan().all()
        assert found.isnan().any(2).sum() == 1
    assert grads["centers"][0].isfinite().all()


@both
@results
@pytest.mark.parametrize("sizes", [(0, 3, 4, 2), (2, 0, 4, 2), (2, 3, 0, 2), (2, 3, 4, 0)], ids=str)
def test_empty_axes(device, module, result, sizes):
    items, rows, centers, outputs = sizes
    tensors = forms.problem(result, "feature", (rows, centers, 2, outputs), (items,), device=device)
    check(result, tensors, module=module)


@results
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_types_give_the_float32_result_rounded(device, result, dtype):
    tensors = forms.problem(result, "full", (9, 8, 3, 2), device=device, dtype=dtype)
    single = {name: tensor.float() for name, tensor in tensors.items()}
    want = forms.call(functional, result, single)
    assert torch.equal(forms.call(functional, result, tensors), want.to(dtype))
    with torch.autocast(device):
        assert torch.equal(forms.call(functional, result, tensors), want)


@pytest.mark.parametrize("result", ["values", "layer"])
@all_widths
def test_a_callable_kernel(device, result, widths):
    check(result, forms.problem(result, widths, (9, 8, 3, 2), (2,), device=device), torch.cos)


def test_the_result_of_a_layer_may_be_overwritten(device):
    x = torch.randn(2, 5, 3, device=device, requires_grad=True)
    rbf_linear(x, x, 1.0, x[0].t(), normalized=True).relu_().sum().backward()
    assert x.grad.isfinite().all()


@results
@all_widths
def test_gradcheck_and_gradgradcheck(device, result, widths):
    tensors = forms.problem(result, widths, (3, 3, 2, 2), (2,), device=device, dtype=torch.float64)
    leaves = [tensor.requires_grad_() for tensor in tensors.values()]

    def function(*given):
        return forms.call(functional, result, dict(zip(tensors, given, strict=True)), "matern52")

    assert gradcheck(
        function, leaves, check_batched_grad=True, check_forward_ad=True, fast_mode=True
    )
    assert gradgradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("kernel", DECAYING)
def test_the_hessian_on_a_centre(device, kernel):
    centre, sigmas = torch.ones(1, 2, device=device), torch.tensor([[1.0, 0.5]], device=device)
    want = CURVATURES[kernel] * torch.tensor([1.0, 4.0]).diag()
    for function in (rbf, rbf_logsumexp):
        found = hessian(lambda x, f=function: f(x, centre, sigmas, kernel).sum(), centre[0])
        oracle.assert_values(found, want)


@both
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigmas": (2,)}, r"must be \(\), \(1,\), \(5,\), \(1, 2\), \(5, 2\) or \(5, 2, 2\)"),
        ({"sigmas": (5, 1)}, "sigmas has shape"),
        ({"centers": (5, 5, 2), "x": (5, 4, 2)}, r"sigmas has shape \(5,\).*\(5, 5\)"),
        ({"centers": (3, 5, 2)}, r"must be \(3, rows, 2\)"),
        ({"centers": (1, 1, 5, 2)}, r"\(items, centres, features\)"),
        ({"log_weights": (1, 5)}, r"log_weights has shape \(1, 5\), but must be \(5,\)"),
        ({"weight": (2, 3, 5)}, "weight has shape"),
        ({"bias": (1,)}, r"bias has shape \(1,\), but must be \(3,\)"),
    ],
)
def test_shapes_that_fit_no_form(module, change, message):
    tensors = forms.problem("normalized layer", "center", (4, 5, 2, 3))
    tensors |= {name: torch.ones(shape) for name, shape in change.items()}
    with pytest.raises(ValueError, match=message):
        forms.call(module, "normalized layer", tensors)


@both
def test_other_refusals(module):
    x = torch.ones(3, 2)
    for kernel in ("cubic", "linear", torch.exp, "nonsense"):
        with pytest.raises(ValueError, match="needs one that decays: gaussian"):
            module.rbf_logsumexp(x, x, 1, kernel)
    with pytest.raises(ValueError, match="log_weights needs normalized=True"):
        module.rbf(x, x, x[:, 0], log_weights=x[:, 0])
    with pytest.raises(ValueError, match="log_weights has dtype float64"):
        module.rbf_logsumexp(x, x, 1, log_weights=x[:, 0].double())
    with pytest.raises(TypeError, match="sigmas has type list"):
        module.rbf(x, x, [1, 2, 3])
