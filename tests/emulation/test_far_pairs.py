"""The kernels that skip far pairs, beside the same walk over all of them."""

import pytest
import torch
from emulation import calls
from support import forms, oracle, scenes

NEVER, AUTOMATIC, ALWAYS = range(3)
results = pytest.mark.parametrize("result", scenes.SUMMED)


def inputs_for(result, widths, sizes, kernel="gaussian", items=1, **options):
    tensors = scenes.problem(result, widths, sizes, kernel, items=(items,), **options)
    sigmas = tensors["sigmas"]
    scales = (
        sigmas if widths == "center" else 1 / sigmas if widths == "feature" else sigmas.inverse()
    )
    return [tensors["x"], tensors["centers"], scales, *map(tensors.get, ("log_weights", "weight"))]


def both_ways(gpu, result, inputs, kernel="gaussian"):
    """The result and the gradients, with far pairs skipped and with all pairs."""
    reduction = {"layer": "sum", "normalized layer": "softmax"}.get(result, result)
    x, outputs = inputs[0], 1 if inputs[4] is None else inputs[4].shape[1]
    grad = torch.randn(*x.shape[:2], outputs, dtype=x.dtype)
    bias = torch.randn(outputs, dtype=x.dtype) if reduction == "sum" else None
    found = []
    for gpu.settings.skipping in (ALWAYS, NEVER):
        out, grads = calls.rbf_batch(gpu, inputs, kernel, reduction, grad, bias=bias)
        found.append([tensor for tensor in (out, *grads) if tensor is not None])
    return found


def check(gpu, result, inputs, kernel="gaussian"):
    (out, *grads), (want, *want_grads) = both_ways(gpu, result, inputs, kernel)
    oracle.assert_values(out, want)
    for got, expected in zip(grads, want_grads, strict=True):
        oracle.assert_gradient(got, expected)


@results
@pytest.mark.parametrize("widths", forms.WIDTHS)
def test_every_form(gpu, result, widths):
    gpu.settings.misaligned = True
    check(gpu, result, inputs_for(result, widths, (300, 270, 2, 2)))


@results
@pytest.mark.parametrize("kernel", scenes.NARROW)
def test_every_radial_function_in_a_batch_of_doubles(quick_gpu, result, kernel):
    inputs = inputs_for(result, "center", (150, 70, 1, 3), kernel, 2, dtype=torch.float64)
    check(quick_gpu, result, inputs, kernel)


@results
@pytest.mark.parametrize("layout", scenes.LAYOUTS)
def test_every_layout(quick_gpu, result, layout):
    check(quick_gpu, result, inputs_for(result, "feature", (200, 100, 3, 1), layout=layout))


@pytest.mark.parametrize("sizes", [(2500, 9, 1, 1), (9, 2500, 4, 40)])
def test_deep_trees(quick_gpu, sizes):
    for result in ("layer", "logsumexp"):
        check(quick_gpu, result, inputs_for(result, "center", sizes))


@pytest.mark.parametrize("result", ["layer", "normalized layer"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf], ids=str)
@pytest.mark.parametrize("place", [0, 1, 2, 4])
def test_nan_and_infinity_show_where_they_do_with_all_pairs(quick_gpu, result, place, value):
    inputs = inputs_for(result, "center", (130, 100, 1, 2))
    inputs[place].view(-1)[5] = value
    for got, want in zip(*both_ways(quick_gpu, result, inputs), strict=True):
        assert torch.equal(got.isfinite(), want.isfinite())
        # A running softmax may meet an infinite weight before its share has shrunk to 0, or after.
        if (result, place, value) != ("normalized layer", 4, torch.inf):
            assert torch.equal(got.isnan(), want.isnan())


@pytest.mark.parametrize(("width", "skips"), [(1e-4, True), (1, False)])
def test_the_gpu_itself_chooses_between_the_two_kinds_of_kernel(quick_gpu, width, skips):
    """The job is too large to run whole, so the one block that runs has to tell."""
    x, centers = torch.rand(1, 64_000, 2), torch.rand(1, 64_000, 2)
    inputs = [x, centers, torch.full((1, 64_000), float(width)), None, torch.ones(1, 1, 64_000)]
    settings = quick_gpu.settings
    settings.multiprocessors, settings.most_blocks, settings.last_blocks = 132, 1, 1
    calls.rbf_batch_forward(quick_gpu, inputs, "gaussian", "sum", (1, 64_000, 1))
    assert quick_gpu.worked("nearby_survey")
    assert quick_gpu.worked("direct_linear") != skips
