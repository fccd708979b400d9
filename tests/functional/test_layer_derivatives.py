"""Higher derivatives through an output layer or a reduction, which hold no N × K tensor."""

import random
from functools import partial

import pytest
import torch
from support import forms, make, oracle, scenes
from torch.utils._python_dispatch import TorchDispatchMode

from shallow_ext import RBFNet, functional, reference
from shallow_ext._ops import directional
from shallow_ext.functional import KERNELS

# Which of x, centers, sigmas, weight, bias and the incoming gradient each tangent moves.
PENALTY, LAPLACIAN, HESSIAN_PRODUCT = [[0]], [[0], [0]], [[0, 1, 2, 3]]
OTHERS = [[[0]] * 3, [[0]] * 5, [[0], [0], [1, 2, 3]], [[3], [0]], [[0], [5]], [[1], [2]], [[2]]]


def check(inputs, moved, function):
    found = scenes.derivatives(partial(function, functional), inputs, moved)
    want = scenes.derivatives(
        partial(function, reference), [t.cpu().double() for t in inputs], moved
    )
    for got, expected in zip(found, want, strict=True):
        oracle.assert_gradient(got, expected)


def check_layer(inputs, kernel, moved):
    inputs = [*inputs, torch.randn(len(inputs[0]), len(inputs[3])).to(inputs[0])]
    check(inputs, moved, lambda module, *given: module.rbf_linear(*given, kernel))


@pytest.mark.parametrize("moved", [PENALTY, LAPLACIAN, HESSIAN_PRODUCT], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_function_with_rows_on_centres(target, kernel, dtype, moved):
    inputs = make.rbf_inputs(29, 21, 3, 2, device=target, dtype=dtype)
    inputs[0][:4] = inputs[1][:4]
    check_layer(inputs, kernel, moved)


@pytest.mark.parametrize("seed", range(40))
def test_random_sizes_and_tangents(target, threads, seed):
    draw = random.Random(seed)
    sizes = draw.choice([(1, 700), (700, 1), (131, 290), (9, 150), (50, 1100)])
    sizes = *sizes, draw.choice([1, 2, 2, 3, 4, 5, 17]), draw.choice([1, 1, 3, 19])
    threads(draw.choice([1, 2, 5]))
    inputs = make.rbf_inputs(*sizes, device=target, dtype=torch.float64)
    moved = draw.choice([PENALTY, LAPLACIAN, LAPLACIAN, HESSIAN_PRODUCT, [[0]] * 4, *OTHERS])
    check_layer(inputs, draw.choice(["gaussian", "matern52", "multiquadric"]), moved)


@pytest.mark.parametrize("moved", [PENALTY, LAPLACIAN, HESSIAN_PRODUCT], ids=str)
@pytest.mark.parametrize(("offset", "scale"), [(48.8, 0.01), (0, 1e-6), (0, 1e6)])
def test_far_from_the_origin_and_at_other_scales(target, offset, scale, moved):
    x, centers, sigmas, *layer = make.rbf_inputs(40, 30, 2, 2, device=target)
    inputs = [offset + scale * x, offset + scale * centers, scale * sigmas, *layer]
    check_layer(inputs, "gaussian", moved)


@pytest.mark.parametrize("moved", [LAPLACIAN, [[0, 1, 2]], [[0], [1, 2]]], ids=str)
@pytest.mark.parametrize("items", [(), (3,)], ids=str)
@pytest.mark.parametrize("widths", forms.WIDTHS)
@pytest.mark.parametrize("result", forms.RESULTS)
def test_every_form_in_several_blocks(device, monkeypatch, result, widths, items, moved):
    for name in ("_CPU_BLOCK", "_GPU_BLOCK"):
        monkeypatch.setattr(directional, name, 64)
    tensors = forms.problem(result, widths, (7, 6, 2, 2), items, device=device, dtype=torch.float64)

    def function(module, *given):
        return forms.call(module, result, dict(zip(tensors, given, strict=True)))

    inputs = [*tensors.values(), torch.randn_like(forms.call(functional, result, tensors))]
    check(inputs, moved, function)


def test_a_nan_stays_in_its_row(target):
    inputs = [*make.rbf_inputs(20, 7, 3, 2, device=target), torch.randn(20, 2, device=target)]
    want = scenes.derivatives(functional.rbf_linear, inputs, LAPLACIAN)[0]
    inputs[0][5, 1] = torch.nan
    found = scenes.derivatives(functional.rbf_linear, inputs, LAPLACIAN)[0]
    others = torch.arange(20) != 5
    assert found[5].isnan().all()
    oracle.assert_gradient(found[others], want[others])


class Largest(TorchDispatchMode):
    """The most elements that any operator has returned."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        tensors = [t for t in (out if isinstance(out, tuple) else [out]) if torch.is_tensor(t)]
        self.elements = max([self.elements, *(tensor.numel() for tensor in tensors)])
        return out


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({}, 4 * 2000),
        ({"widths": "shared", "kernel": "matern52"}, 4 * 2000),
        ({"widths": "feature", "normalized": True}, 2**18),
    ],
    ids=str,
)
def test_a_laplacian_loss_holds_no_pairs(device, monkeypatch, options, most):
    monkeypatch.setattr(directional, "_GPU_BLOCK", 2**18)
    net = RBFNet(2, 300, 1, device=device, **options)
    x = torch.rand(2000, 2, device=device, requires_grad=True)
    saved = []
    with (
        Largest() as largest,
        torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t.numel()) or t, lambda t: t
        ),
    ):
        (slopes,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
        rows = [torch.autograd.grad(slopes[:, d].sum(), x, create_graph=True)[0] for d in range(2)]
        (rows[0][:, 0] + rows[1][:, 1]).square().mean().backward()
    assert 0 < largest.elements <= most
    assert max(saved) <= 4 * 2000
    assert net.rbf.sigmas.grad.abs().sum() > 0
