"""Inputs on which RBF layers are known to go wrong, for each form of the kernels."""

import math

import pytest
import torch
from emulation import calls
from emulation.emulator import Huge
from emulation.rbf_checks import assert_gradients, check_rbf, check_rbf_linear, output_layer, points
from support import oracle
from support.radials import DECAYING

from shallow_ext import reference


@pytest.fixture(params=[2, 20, 130], ids=["direct", "fused_mma", "gemm"])
def features(request):
    return request.param


def padded(rows, features):
    rows = torch.as_tensor(rows, dtype=torch.float32)
    return torch.nn.functional.pad(rows, (0, features - rows.shape[1]))


@pytest.mark.parametrize("kernel", ["gaussian", "linear", "exponential"])
def test_on_the_centre(quick_gpu, kernel, features):
    inputs = padded([[1, 2]], features), padded([[1, 2]], features), torch.ones(1)
    assert calls.rbf(quick_gpu, *inputs, kernel).item() == 1
    for gradient in calls.rbf_backward(quick_gpu, torch.ones(1, 1), *inputs, kernel):
        assert (gradient == 0).all()


def test_far_from_the_origin(quick_gpu, features):
    x, centers = padded([[1e6]] * 32, features), padded([[1e6 + 2]], features)
    values = calls.rbf(quick_gpu, x, centers, torch.ones(1))
    oracle.assert_values(values, torch.full((32, 1), 0.135335))


def test_a_callables_u_far_from_the_origin(quick_gpu, features):
    x, centers = padded([[1e6]] * 32, features), padded([[1e6 + 2], [1e6]], features)
    inputs = x, centers, torch.tensor([-0.5, 1])
    oracle.assert_values(
        calls.rbf(quick_gpu, *inputs, "scaled_distance"), torch.tensor([[4.0, 0]] * 32)
    )
    check_rbf(quick_gpu, inputs, "scaled_distance")


@pytest.mark.parametrize("width", [0, 1e-30])
def test_a_callables_u_at_vanishing_widths(quick_gpu, width, features):
    """A decaying callable sends no gradient back from so far out, and none may turn to NaN."""
    x = torch.randn(5, features)
    inputs = x, x, torch.full((5,), float(width))
    oracle.assert_values((-calls.rbf(quick_gpu, *inputs, "scaled_distance")).exp(), torch.eye(5))
    for gradient in calls.rbf_backward(quick_gpu, -torch.eye(5), *inputs, "scaled_distance"):
        assert (gradient == 0).all()


@pytest.mark.parametrize("features", [2, 16, 256])
def test_map_coordinates(quick_gpu, features):
    x, centers = (torch.tensor([48.8, 2.3]) + 0.1 * torch.rand(count, 2) for count in (70, 40))
    inputs = padded(x, features), padded(centers, features), torch.full((40,), 0.01)
    check_rbf(quick_gpu, inputs)
    check_rbf_linear(quick_gpu, inputs, *output_layer(inputs, 2))


@pytest.mark.parametrize("features", [1, 8, 9, 128, 784])
def test_rows_as_their_own_centres(quick_gpu, features):
    x = 10 * torch.randn(32, features)
    assert (calls.rbf(quick_gpu, x, x, torch.ones(32)).diagonal() == 1).all()


def test_negative_widths(quick_gpu, features):
    x, centers, sigmas = points(5, 6, features)
    assert torch.equal(*(calls.rbf(quick_gpu, x, centers, sign * sigmas) for sign in (1, -1)))


@pytest.mark.parametrize("width", [0, 1e-30])
@pytest.mark.parametrize("kernel", DECAYING)
def test_vanishing_widths(quick_gpu, kernel, width, features):
    x = torch.randn(5, features)
    inputs = x, x, torch.full((5,), float(width))
    oracle.assert_values(calls.rbf(quick_gpu, *inputs, kernel), torch.eye(5))
    for gradient in calls.rbf_backward(quick_gpu, torch.ones(5, 5), *inputs, kernel):
        assert gradient.isfinite().all()


@pytest.mark.parametrize("scale", [1e-15, 1e15])
@pytest.mark.parametrize("kernel", reference.KERNELS)
def test_extreme_scales(quick_gpu, kernel, scale, features):
    x, centers, sigmas = points(9, 7, features)
    # Distances and widths stay within a factor of ten of the scale.
    factor = scale / features**0.5
    check_rbf(quick_gpu, (x * factor, centers * factor, sigmas * factor), kernel)


@pytest.mark.parametrize("kernel", DECAYING)
def test_extreme_widths_side_by_side(quick_gpu, kernel, features):
    x, centers, sigmas = points(8, 2, features)
    x[:4] *= 1e-15
    x[4:] *= 1e14
    scales = torch.tensor([1e-15, 1e14])
    inputs = x, centers * scales[:, None], sigmas * scales
    check_rbf(quick_gpu, inputs, kernel)


def test_one_distant_centre_costs_the_others_no_digits(quick_gpu, features):
    x, centers, sigmas = points(9, 64, features)
    centers[1] *= 1e13  # not among those that give the origin
    x[3] *= 1e12
    check_rbf(quick_gpu, (x, centers, sigmas))


def test_outputs_and_weights_of_every_scale(quick_gpu, features):
    """Huge values meet tiny weights, and one output dwarfs the other."""
    x, centers, sigmas = points(9, 7, features)
    scales = torch.logspace(-4, 4, 7)
    weight = torch.rand(2, 7) * scales**3 * torch.tensor([[1], [1e12]])
    check_rbf_linear(quick_gpu, (x, centers, sigmas * scales), weight, kernel="cubic")


def test_unused_centres_get_exact_zeros(quick_gpu, features):
    grad = torch.tensor([[1.0, 0, 0]])
    _, centers, sigmas = calls.rbf_backward(quick_gpu, grad, *points(1, 3, features))
    assert (centers[0] != 0).all()
    assert (centers[1:] == 0).all()
    assert (sigmas[1:] == 0).all()


def test_float16_beyond_its_squares(quick_gpu, features):
    inputs = padded([[300]] * 70, features), padded([[0]], features), torch.tensor([300.0])
    values = calls.rbf(quick_gpu, *inputs, storage=torch.float16)
    assert (values == torch.tensor(math.exp(-0.5)).half()).all()


def test_a_nan_stays_in_its_row(quick_gpu, features):
    x, centers, sigmas = points(9, 6, features)
    weight, bias = output_layer((x, centers, sigmas), 2)
    x[0, 1] = torch.nan
    grad = torch.randn(9, 6)
    want, (want_x, *_) = oracle.expected("rbf", (x[1:], centers, sigmas), grad[1:])
    values = calls.rbf(quick_gpu, x, centers, sigmas)
    outputs = calls.rbf_linear(quick_gpu, x, centers, sigmas, weight, bias)
    assert values[0].isnan().all()
    assert outputs[0].isnan().all()
    oracle.assert_values(values[1:], want)
    oracle.assert_values(outputs[1:], want @ weight.double().T + bias)
    oracle.assert_gradient(calls.rbf_backward(quick_gpu, grad, x, centers, sigmas)[0][1:], want_x)


def test_a_nan_stays_with_its_centre(quick_gpu, features):
    x, centers, sigmas = points(9, 6, features)
    centers[0, 1] = torch.nan
    grad = torch.randn(9, 6)
    _, (_, *want) = oracle.expected("rbf", (x, centers[1:], sigmas[1:]), grad[:, 1:])
    _, *got = calls.rbf_backward(quick_gpu, grad, x, centers, sigmas)
    assert_gradients([gradient[1:] for gradient in got], want)


@pytest.mark.slow
def test_over_a_million_equal_rows(quick_gpu):
    rows = 1_100_000
    x, centers, sigmas = points(1, 2, 1)
    inputs = x.expand(rows, 1), centers, sigmas
    check_rbf(quick_gpu, inputs, grad=torch.ones(1).expand(rows, 2), wanted=6)


@pytest.mark.parametrize(("features", "count"), [(2, 100_000), (33, 10_000)])
def test_one_row_against_many_equal_centres(quick_gpu, features, count):
    quick_gpu.settings.multiprocessors = 1
    x, centers, sigmas = points(1, 1, features)
    inputs = x, centers.expand(count, features), sigmas.expand(count)
    check_rbf_linear(quick_gpu, inputs, torch.ones(1, count), grad=torch.ones(1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 22], ids=["in parts", "in runs"])
def test_fifty_thousand_equal_features(quick_gpu, repeats):
    x = torch.tensor([[0.7], [-0.3]]).expand(2, 50_000)
    centers = torch.tensor([[0.7], [-0.1], [0.9]]).repeat(repeats, 50_000)
    inputs = x, centers, torch.full((len(centers),), 100.0)
    want = reference.rbf(*(tensor.double() for tensor in inputs), "cubic")
    oracle.assert_values(calls.rbf(quick_gpu, *inputs, "cubic"), want)


def test_outputs_beyond_two_to_the_31(quick_gpu, features):
    """Only the last blocks run, on an output whose earlier pages are never touched."""
    quick_gpu.settings.multiprocessors = 20_000  # so that no block has much to do
    quick_gpu.settings.most_blocks = 20_000
    quick_gpu.settings.last_blocks = 1
    x, centers, sigmas = points(46_400, 46_400, features)
    corner = calls.poisoned((32,), torch.float32)
    out = Huge(len(x) * len(centers), corner)
    quick_gpu.call("RbfForward", x.dtype, *calls.pairs(x, centers, sigmas, "gaussian"), out, 0)
    want = reference.rbf(x[-1].double(), centers[-32:].double(), sigmas[-32:].double())
    oracle.assert_values(corner, want)


def test_gradients_beyond_two_to_the_31(quick_gpu, features):
    inputs = points(2, 8, features)
    grad = torch.stack([torch.zeros(8), torch.randn(8)])
    grads = [calls.poisoned(tensor.shape, tensor.dtype) for tensor in inputs]
    strided = Huge(2**31 + 8, grad[1]), 2**31, 1, 0
    quick_gpu.call("RbfBackward", grad.dtype, *calls.pairs(*inputs, "gaussian"), *strided, *grads)
    assert_gradients(grads, oracle.expected("rbf", inputs, grad)[1])
