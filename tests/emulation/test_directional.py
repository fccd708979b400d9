"""An output layer's higher derivatives."""

import pytest
import torch
from emulation import calls
from support import forms, oracle, scenes

from shallow_ext import reference


def check(gpu, tensors, count, kernel="gaussian", moves_all=True, wanted=31):
    inputs = [tensors[name] for name in ("x", "centers", "sigmas", "weight")]
    x = inputs[0]
    grad = torch.randn(*x.shape[:2], inputs[3].shape[1]).to(x)
    along_x = torch.randn(*x.shape[:2], count, x.shape[2]).to(x)
    others = [torch.randn_like(tensor) if moves_all else None for tensor in inputs[1:3]]
    found = calls.rbf_linear_directional(gpu, grad, inputs, (along_x, *others), kernel, wanted)

    leaves = [tensor.double().requires_grad_() for tensor in (*inputs, grad)]
    total = (reference.rbf_linear(*leaves[:4], kernel=kernel) * leaves[4]).sum()
    for index in range(count):
        tangent = [along_x[:, :, index], *(others if moves_all and index == 0 else [])]
        slopes = torch.autograd.grad(total, leaves[: len(tangent)], create_graph=True)
        total = sum((slope * part).sum() for slope, part in zip(slopes, tangent, strict=True))
    want = torch.autograd.grad(total, leaves, materialize_grads=True)
    assert sum(got is not None for got in found) == wanted.bit_count()
    for got, expected in zip(found, want, strict=True):
        if got is not None:
            oracle.assert_gradient(got, expected)


def problem(sizes, items=2, **options):
    return forms.problem("layer", "center", sizes, (items,), **options)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("moves_all", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_number_of_tangents(gpu, count, moves_all, dtype):
    gpu.settings.misaligned = True
    check(gpu, problem((21, 37, 3, 2), dtype=dtype), count, moves_all=moves_all)


@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_every_radial_function_on_and_off_its_centres(quick_gpu, kernel):
    tensors = problem((9, 18, 2, 3))
    tensors["x"][:, :4] = tensors["centers"][:, :4]
    check(quick_gpu, tensors, 2, kernel, moves_all=False)


@pytest.mark.parametrize("sizes", [(1, 2, 1, 1), (3, 5, 300, 41), (2, 5000, 2, 2), (5000, 2, 2, 2)])
def test_sizes(quick_gpu, sizes):
    quick_gpu.settings.multiprocessors = 1
    check(quick_gpu, problem(sizes, items=1), 2)


@pytest.mark.parametrize("bit", range(5))
def test_each_gradient_alone(quick_gpu, bit):
    check(quick_gpu, problem((5, 20, 2, 2), items=30), 1, wanted=1 << bit)


@pytest.mark.parametrize("kernel", ["gaussian", "wendland"])
def test_far_pairs_skipped(gpu, kernel):
    gpu.settings.skipping = 2
    check(gpu, scenes.problem("layer", "center", (150, 100, 1, 2), kernel, items=(2,)), 2, kernel)
