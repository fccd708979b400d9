"""Derivatives of every order."""

import pytest
import torch
from support import make, oracle
from support.radials import CURVATURES
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.autograd.functional import hessian

from shallow_ext import RBFNet, functional, reference
from shallow_ext.functional import KERNELS, rbf, rbf_linear, squared_distances


def cauchy(u):
    return 1 / (1 + u**2)


def leaves(*sizes, device):
    return [t.requires_grad_() for t in make.rbf_inputs(*sizes, device=device, dtype=torch.float64)]


@pytest.mark.parametrize("kernel", [*KERNELS, cauchy])
def test_gradcheck(target, kernel):
    inputs = leaves(4, 3, 2, 2, device=target)
    assert gradcheck(lambda *given: rbf(*given, kernel), inputs[:3])
    assert gradcheck(lambda *given: rbf_linear(*given, kernel), inputs)


@pytest.mark.parametrize("kernel", [*KERNELS, cauchy])
def test_gradgradcheck(device, kernel):
    inputs = leaves(4, 3, 2, 2, device=device)
    assert gradgradcheck(lambda *given: rbf(*given, kernel), inputs[:3])
    assert gradgradcheck(lambda *given: rbf_linear(*given, kernel), inputs)


def test_third_and_fourth_derivatives(device):
    def first(*inputs):
        return grad(rbf(*inputs).sin().sum(), inputs, create_graph=True)

    def second(*inputs):
        return grad(sum(g.square().sum() for g in first(*inputs)), inputs, create_graph=True)

    inputs = leaves(3, 2, 2, device=device)
    assert gradgradcheck(first, inputs)
    assert gradgradcheck(second, inputs)
    assert gradgradcheck(squared_distances, inputs[:2], check_batched_grad=True)


def test_forward_mode(device):
    inputs = leaves(4, 3, 2, 2, device=device)
    assert gradcheck(rbf, inputs[:3], check_forward_ad=True, check_batched_grad=True)
    assert gradcheck(rbf_linear, inputs, check_forward_ad=True, check_batched_grad=True)


def test_twice_at_the_inflection(target):
    x = torch.ones(1, 1, device=target, requires_grad=True)
    (slope,) = grad(rbf(x, x.new_zeros(1, 1), x.new_ones(1)), x, create_graph=True)
    assert slope.item() == pytest.approx(-0.606531, abs=1e-6)
    assert grad(slope, x)[0].item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
def test_hessian_on_the_centre(target, kernel):
    centre = torch.tensor([[1.0, 2.0]], device=target)

    def value(x):
        return rbf(x, centre, centre.new_ones(1), kernel)[0]

    want = CURVATURES[kernel] * torch.eye(2)
    oracle.assert_values(hessian(value, centre[0]), want)
    oracle.assert_values(hessian(value, centre[0], vectorize=True), want)
    oracle.assert_values(torch.func.hessian(value)(centre[0]), want)


@pytest.mark.parametrize("kernel", ["matern32", "matern52", "wendland"])
def test_hessian_just_beside_the_centre(device, kernel):
    centre = torch.zeros(1, 2, device=device)
    found = hessian(lambda x: rbf(x, centre, centre.new_ones(1), kernel)[0], centre[0] + 1e-6)
    torch.testing.assert_close(found.cpu(), CURVATURES[kernel] * torch.eye(2), atol=2e-4, rtol=0)


def test_matern52_has_its_fourth_derivative_on_the_centre(device):
    x = torch.zeros(1, 1, device=device, requires_grad=True)
    derivative = rbf(x, x.new_zeros(1, 1), x.new_ones(1), "matern52")
    for _ in range(4):
        (derivative,) = grad(derivative, x, create_graph=True)
    assert derivative.item() == pytest.approx(25, rel=1e-5)


def laplacian(values, x):
    (slopes,) = grad(values.sum(), x, create_graph=True)
    return sum(grad(slopes[:, d].sum(), x, create_graph=True)[0][:, d] for d in range(x.shape[1]))


@pytest.mark.parametrize("kernel", ["gaussian", "matern52", "multiquadric"])
def test_a_laplacian_loss_far_from_the_origin(target, kernel):
    inputs = make.rbf_inputs(60, 30, 2, 1, device=target)
    inputs[0][:5] = inputs[1][:5]
    inputs[:2] = [points + 10_000 for points in inputs[:2]]

    def gradients(module, dtype):
        given = [t.to(dtype).clone().requires_grad_() for t in inputs[:4]]
        return grad(
            laplacian(module.rbf_linear(*given, None, kernel), given[0]).square().sum(), given
        )

    for got, want in zip(
        gradients(functional, torch.float32), gradients(reference, torch.float64), strict=True
    ):
        oracle.assert_gradient(got, want)


@pytest.mark.parametrize("second", range(3))
@pytest.mark.parametrize("first", range(3))
def test_mixed_derivatives_asked_for_one_at_a_time(device, first, second):
    inputs = leaves(300, 250, 3, device=device)

    def derivatives(module):
        (slope,) = grad(module.rbf(*inputs).sin().sum(), inputs[first], create_graph=True)
        (curve,) = grad(slope.square().sum(), inputs[second], create_graph=True)
        return slope, curve, *grad(curve.square().sum(), inputs)

    for got, want in zip(derivatives(functional), derivatives(reference), strict=True):
        oracle.assert_gradient(got, want)


def test_inputs_that_depend_on_each_other(device):
    x = leaves(5, 5, 2, device=device)[0]
    found = [
        grad(module.rbf(x, x, x.norm(dim=1)).sum(), x, create_graph=True)[0]
        for module in (functional, reference)
    ]
    oracle.assert_gradient(*found)


def test_second_order_holds_nothing_per_feature(device):
    x, centers, sigmas = leaves(50, 40, 30, device=device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        (slopes,) = grad(rbf(x, centers, sigmas).sum(), x, create_graph=True)
        grad(slopes.square().sum(), centers, create_graph=True)
    assert max(saved) == 50 * 40


def test_a_network_solves_poisson(device):
    """-Δu = 2π² sin πx sin πy on the unit square, with u = 0 on its edge."""
    options = {"device": device, "dtype": torch.float64}

    def solution(points):
        return (torch.pi * points).sin().prod(1)

    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 15, **options)] * 2)
    edge = grid[(grid % 1 == 0).any(1)]
    net = RBFNet(2, 25, 1, **options)
    net.rbf.init_from(grid, width_scale=1.5)
    optimizer = torch.optim.LBFGS(net.parameters(), max_iter=250, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        x = grid.clone().requires_grad_()
        residual = laplacian(net(x), x) + 2 * torch.pi**2 * solution(grid)
        total = residual.square().mean() + 100 * net(edge).square().mean()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    points = torch.rand(500, 2, **options)
    assert (net(points)[:, 0] - solution(points)).abs().max() < 0.01
