"""The kernels for every metric and reduction."""

import pytest
import torch
from emulation import calls
from support import forms, oracle
from support.radials import DECAYING

from shallow_ext import reference
from shallow_ext.reference.rbf import rbf_batch

results = pytest.mark.parametrize("result", forms.RESULTS)
all_widths = pytest.mark.parametrize("widths", forms.WIDTHS)


def inputs_for(result, widths, sizes, items=2, dtype=torch.float32):
    tensors = forms.problem(result, widths, sizes, (items,), dtype=dtype)
    sigmas = 3 * tensors["sigmas"]
    scales = (
        sigmas if widths == "center" else 1 / sigmas if widths == "feature" else sigmas.inverse()
    )
    return [tensors["x"], tensors["centers"], scales, *map(tensors.get, ("log_weights", "weight"))]


def run(gpu, result, inputs, kernel="gaussian", wanted=31):
    """Our result and gradients, and the reference's."""
    reduction = "sum" if inputs[3] is None else "softmax" if result != "logsumexp" else result
    leaves = [None if tensor is None else tensor.double().requires_grad_() for tensor in inputs]
    want = rbf_batch(*leaves, kernel, reduction)
    grad = torch.randn(want.shape[::-1], dtype=inputs[0].dtype).permute(2, 1, 0)
    want.backward(grad.double())
    out, grads = calls.rbf_batch(gpu, inputs, kernel, reduction, grad, wanted)
    pairs = [(got, leaf.grad) for got, leaf in zip(grads, leaves, strict=True) if got is not None]
    return out, want, pairs


def check(gpu, result, inputs, kernel="gaussian", wanted=31):
    out, want, pairs = run(gpu, result, inputs, kernel, wanted)
    oracle.assert_values(out, want)
    assert pairs
    for got, expected in pairs:
        oracle.assert_gradient(got, expected)


@results
@all_widths
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_form(gpu, result, widths, dtype):
    gpu.settings.misaligned = True
    check(gpu, result, inputs_for(result, widths, (21, 37, 3, 2), dtype=dtype))


@pytest.mark.parametrize(
    ("result", "kernel"),
    [*(("layer", k) for k in reference.KERNELS), *(("normalized layer", k) for k in DECAYING)],
)
@pytest.mark.parametrize("widths", ["center", "full"])
def test_every_radial_function_on_and_off_its_centres(quick_gpu, result, widths, kernel):
    inputs = inputs_for(result, widths, (9, 18, 4, 3))
    inputs[0][:, :4] = inputs[1][:, :4]
    if not (kernel == "linear" and widths == "center"):  # whose widths' gradient is exactly 0
        check(quick_gpu, result, inputs, kernel)
    check(quick_gpu, result, inputs, kernel, wanted=27)


@results
@pytest.mark.parametrize("widths", ["center", "feature"])
@pytest.mark.parametrize("sizes", [(1, 2, 1, 1), (3, 5, 300, 41), (2, 9000, 2, 2), (9000, 2, 2, 2)])
def test_sizes(quick_gpu, result, widths, sizes):
    quick_gpu.settings.multiprocessors = 1
    inputs = inputs_for(result, widths, sizes, items=1)
    check(quick_gpu, result, [inputs[0] + 1e4, inputs[1] + 1e4, *inputs[2:]])


@pytest.mark.parametrize("bit", range(5))
def test_each_gradient_alone(quick_gpu, bit):
    inputs = inputs_for("normalized layer", "feature", (5, 20, 2, 2), items=70)
    check(quick_gpu, "normalized layer", inputs, wanted=1 << bit)


def test_items_of_very_different_sizes(quick_gpu):
    inputs = inputs_for("layer", "center", (9, 20, 2, 2))
    for tensor in inputs[:3]:
        tensor[0] *= 1e-14
        tensor[1] *= 1e14
    inputs[2] /= 30
    for got, want in run(quick_gpu, "layer", inputs)[2]:
        oracle.assert_gradient(got[1], want[1])


def test_far_rows_and_rows_with_no_terms(quick_gpu):
    inputs = inputs_for("normalized layer", "center", (19, 40, 3, 2))
    inputs[2].fill_(1e-6)
    inputs[3][1] = -torch.inf
    out, want, pairs = run(quick_gpu, "normalized layer", inputs)
    oracle.assert_values(out, want)
    assert not any(got.any() for got, _ in pairs[:4])
    oracle.assert_gradient(*pairs[4])
    check(quick_gpu, "logsumexp", [*inputs[:4], None])


@results
def test_a_nan_stays_in_its_row(quick_gpu, result):
    inputs = inputs_for(result, "feature", (5, 20, 2, 2))
    inputs[0][1, 3, 0] = torch.nan
    out, _, pairs = run(quick_gpu, result, inputs)
    for found in (out, pairs[0][0]):
        assert found[1, 3].isnan().all()
        assert found.isnan().any(2).sum() == 1


def test_one_launch_serves_all_items_in_little_scratch(quick_gpu):
    quick_gpu.settings.multiprocessors, quick_gpu.settings.most_blocks = 132, 0
    inputs = inputs_for("normalized layer", "full", (20_000, 10_000, 2, 3), items=10)
    calls.rbf_batch(quick_gpu, inputs, "gaussian", "softmax", torch.ones(10, 20_000, 3))
    assert len(quick_gpu.launches) == 5
    assert quick_gpu.scratch_bytes < 40e6
