"""Higher derivatives on awkward sizes and inputs, which the CPU takes in one kernel."""

import random
from functools import partial

import pytest
import torch
from support import make, oracle, scenes
from support.radials import DECAYING
from torch.autograd import grad

from shallow_ext import functional, reference
from shallow_ext.functional import KERNELS


def derivatives(module, inputs, kernel, moved):
    return scenes.derivatives(partial(module.rbf, kernel=kernel), inputs, moved)


def inputs_for(rows, centers, features, **options):
    inputs = make.rbf_inputs(rows, centers, features, **options)
    return [*inputs, torch.randn(rows, centers).to(inputs[0])]


def check(inputs, kernel, moved):
    doubles = [tensor.cpu().double() for tensor in inputs]
    found = derivatives(functional, inputs, kernel, moved)
    for got, want in zip(found, derivatives(reference, doubles, kernel, moved), strict=True):
        oracle.assert_gradient(got, want)


PENALTY, LAPLACIAN, HESSIAN_PRODUCT = [[0]], [[0], [0]], [[0, 1, 2]]


@pytest.mark.parametrize("moved", [PENALTY, LAPLACIAN, HESSIAN_PRODUCT], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kernel", [*KERNELS, torch.log1p])
def test_every_function_with_rows_on_centres(target, kernel, dtype, moved):
    inputs = inputs_for(29, 21, 3, device=target, dtype=dtype)
    inputs[0][:4] = inputs[1][:4]
    check(inputs, kernel, moved)


@pytest.mark.parametrize("of_x", [1, 2, 3])
@pytest.mark.parametrize("last", [[0, 1, 2], [1], [0, 2]], ids=str)
@pytest.mark.parametrize("kernel", [*KERNELS, torch.log1p])
def test_hessian_products_of_a_loss_on_derivatives(target, kernel, last, of_x):
    inputs = inputs_for(29, 21, 3, device=target, dtype=torch.float64)
    if kernel in ("gaussian", "multiquadric"):
        inputs[0][:4] = inputs[1][:4]
    check(inputs, kernel, [*[[0]] * of_x, last])


@pytest.mark.parametrize("tangents", [3, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kernel", [*KERNELS, torch.log1p])
def test_fourth_and_fifth_derivatives(target, kernel, dtype, tangents):
    inputs = inputs_for(29, 21, 3, device=target, dtype=dtype)
    if kernel in ("gaussian", "multiquadric", "inverse_quadratic", "matern52"):  # they exist there
        inputs[0][:4] = inputs[1][:4]
    check(inputs, kernel, [[0]] * tangents)


@pytest.mark.parametrize("seed", range(24))
def test_random_sizes_and_tangents(target, threads, seed):
    draw = random.Random(seed)
    sizes = draw.choice([(1, 700, 2), (700, 1, 3), (131, 290, 5), (9, 150, 301), (50, 1100, 17)])
    moved = draw.choice(
        [
            PENALTY,
            LAPLACIAN,
            HESSIAN_PRODUCT,
            [[1]],
            [[2]],
            [[0], [3]],
            [[1], [0, 2]],
            [[0]] * 3,
            [[0]] * 5,
            [[0], [0], [1, 2]],
            [[2], [0]],
        ]
    )
    threads(draw.choice([1, 2, 5]))
    inputs = inputs_for(*sizes, device=target, dtype=torch.float64)
    if draw.random() < 0.5:
        inputs = [tensor.t().contiguous().t() for tensor in inputs]
    check(inputs, draw.choice(["gaussian", "matern52", "multiquadric"]), moved)


@pytest.mark.parametrize("moved", [PENALTY, LAPLACIAN, HESSIAN_PRODUCT], ids=str)
@pytest.mark.parametrize(("offset", "scale"), [(48.8, 0.01), (0, 1e-6), (0, 1e6)])
def test_far_from_the_origin_and_at_other_scales(target, offset, scale, moved):
    x, centers, sigmas, incoming = inputs_for(40, 30, 2, device=target)
    check(
        [offset + scale * x, offset + scale * centers, scale * sigmas, incoming], "gaussian", moved
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bits_give_the_float32_result_rounded(device, dtype):
    inputs = inputs_for(33, 19, 4, device=device, dtype=dtype)
    want = derivatives(functional, [tensor.float() for tensor in inputs], "gaussian", PENALTY)
    found = derivatives(functional, inputs, "gaussian", PENALTY)
    torch.testing.assert_close(found, [tensor.to(dtype) for tensor in want])


@pytest.mark.parametrize("leading", [(), (0,), (2, 3)], ids=str)
@pytest.mark.parametrize("name", ["rbf", "rbf_linear"])
def test_any_leading_axes(device, name, leading):
    inputs = make.rbf_inputs(1, 5, 3, 2, device=device, dtype=torch.float64)
    inputs = [torch.randn(*leading, 3).to(inputs[0]), *inputs[1 : 3 if name == "rbf" else 5]]

    def penalty_gradients(module):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        slopes = grad(getattr(module, name)(*leaves).sin().sum(), leaves, create_graph=True)
        return grad(sum(slope.square().sum() for slope in slopes), leaves)

    torch.testing.assert_close(penalty_gradients(functional), penalty_gradients(reference))


@pytest.mark.parametrize("moved", [PENALTY, HESSIAN_PRODUCT], ids=str)
@pytest.mark.parametrize("kernel", DECAYING)
def test_a_width_of_zero_gives_no_nan(target, kernel, moved):
    inputs = inputs_for(6, 4, 2, device=target)
    inputs[0][0], inputs[2][:2] = inputs[1][0], torch.tensor([0, 1e-30])
    assert all(found.isfinite().all() for found in derivatives(functional, inputs, kernel, moved))


def test_a_nan_stays_in_its_row(target):
    inputs = inputs_for(20, 7, 3, device=target)
    want = derivatives(functional, inputs, "gaussian", LAPLACIAN)[0]
    inputs[0][5, 1] = torch.nan
    found = derivatives(functional, inputs, "gaussian", LAPLACIAN)[0]
    others = torch.arange(20) != 5
    assert found[5].isnan().all()
    oracle.assert_gradient(found[others], want[others])
