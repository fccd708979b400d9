"""Every path through the RBF kernels, on awkward sizes."""

import pytest
import torch
from emulation import calls
from emulation.rbf_checks import assert_gradients, check_rbf, check_rbf_linear, output_layer, points
from support import oracle

from shallow_ext import reference

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float", "double"])
FORMS = pytest.mark.parametrize("features", [3, 19, 129], ids=["direct", "fused_mma", "gemm"])


@DTYPES
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (151, 129, 2),
        (64, 64, 8),
        (5, 200, 9),
        (200, 3, 21),
        (65, 68, 32),
        (129, 67, 33),
        (18, 100, 128),
        (131, 66, 130),
    ],
    ids=str,
)
def test_rbf(gpu, shape, dtype):
    check_rbf(gpu, points(*shape, dtype))


@DTYPES
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [
        ((1, 1, 1), 1),
        ((151, 129, 3), 1),
        ((3, 600, 5), 7),
        ((70, 66, 16), 26),
        ((66, 40, 8), 70),
        ((65, 64, 32), 32),
        ((3, 131, 35), 5),
        ((130, 9, 36), 67),
        ((70, 9, 4), 19),
        ((9, 70, 12), 41),
        ((17, 40, 101), 9),
    ],
    ids=str,
)
def test_rbf_linear(gpu, shape, outputs, dtype):
    inputs = points(*shape, dtype)
    check_rbf_linear(gpu, inputs, *output_layer(inputs, outputs))


@DTYPES
@FORMS
@pytest.mark.parametrize("kernel", calls.RADIALS)
def test_radial_functions(quick_gpu, kernel, features, dtype):
    inputs = points(13, 10, features, dtype)
    inputs[0][0] = inputs[1][0]
    check_rbf(quick_gpu, inputs, kernel)
    if not kernel.endswith("_distance"):
        check_rbf_linear(quick_gpu, inputs, output_layer(inputs, 2)[0], kernel=kernel)


@pytest.mark.parametrize(
    "shape", [(4300, 5, 2), (2100, 130, 1), (5, 4300, 2)], ids=["runs", "strips", "panels"]
)
def test_blocks_that_take_many_tiles(gpu, shape):
    gpu.settings.multiprocessors = 1
    check_rbf(gpu, points(*shape))


@pytest.mark.parametrize("shape", [(190, 1100, 1), (130, 2100, 9)], ids=["direct", "fused_mma"])
def test_rbf_linear_sums_its_centres_in_runs(gpu, shape):
    gpu.settings.multiprocessors = 1
    inputs = points(*shape)
    weight, bias = output_layer(inputs, 6)
    want = reference.rbf_linear(*(tensor.double() for tensor in (*inputs, weight, bias)))
    oracle.assert_values(calls.rbf_linear(gpu, *inputs, weight, bias), want)


@pytest.mark.parametrize("shape", [(2100, 3, 65), (3, 2100, 65)], ids=["rows", "centres"])
def test_fused_mma_gradients_in_runs(quick_gpu, shape):
    quick_gpu.settings.multiprocessors = 1
    inputs = points(*shape)
    check_rbf_linear(quick_gpu, inputs, *output_layer(inputs, 2))


def test_few_features_with_many_outputs_in_several_slabs(quick_gpu):
    quick_gpu.settings.multiprocessors = 1
    inputs = points(260, 200, 2, torch.float64)
    check_rbf_linear(quick_gpu, inputs, *output_layer(inputs, 33))


def test_wide_gradients_in_several_slabs(quick_gpu):
    quick_gpu.settings.multiprocessors = 1
    check_rbf(quick_gpu, points(300, 270, 129))
    assert sum(launch.kernel.startswith("gemm_gradients") for launch in quick_gpu.launches) > 2


def test_wide_inputs_in_several_slabs(gpu):
    gpu.settings.multiprocessors = 1
    inputs = points(260, 131, 9, torch.float64)
    check_rbf(gpu, inputs)
    check_rbf_linear(gpu, inputs, *output_layer(inputs, 2))


def test_features_beyond_one_run(gpu):
    check_rbf(gpu, points(3, 5, 530))


@pytest.mark.parametrize(
    ("features", "dtype"),
    [(13, torch.float32), (70, torch.float32), (131, torch.float32), (70, torch.float64)],
    ids=str,
)
def test_close_pairs(gpu, features, dtype):
    """Two tight clusters far apart: half the pairs are close, and the product form is useless."""
    x, centers, sigmas = points(45, 38, features, dtype)
    x[::2] += 1e4
    centers[::2] += 1e4
    check_rbf(gpu, (x, centers, sigmas))


def test_without_tensor_cores(gpu):
    gpu.settings.tensor_cores = False
    inputs = points(129, 67, 41)
    check_rbf_linear(gpu, inputs, *output_layer(inputs, 3))


@DTYPES
def test_known_distances(gpu, dtype):
    x, centers, sigmas = points(21, 18, 140, dtype)
    x[:9] = centers[:9] + 1e-3 * x[:9]
    distances = calls.rbf(gpu, x, centers, None, "squared_distance")
    check_rbf(gpu, (x, centers, sigmas), "exponential", distances=distances)


@FORMS
@pytest.mark.parametrize("wanted", [1, 2, 4, 8])
def test_unwanted_gradients(gpu, wanted, features):
    inputs = points(70, 6, features)
    if wanted < 8:
        check_rbf(gpu, inputs, wanted=wanted)
    check_rbf_linear(gpu, inputs, *output_layer(inputs, 2), wanted=wanted)


@FORMS
@pytest.mark.parametrize("centers", [12, 13])
@pytest.mark.parametrize("storage", [torch.float16, torch.bfloat16], ids=str)
def test_half_storage_is_float32_rounded(gpu, storage, centers, features):
    inputs = points(9, centers, features)
    rounded = calls.rbf(gpu, *inputs).to(storage)
    assert torch.equal(calls.rbf(gpu, *inputs, storage=storage), rounded)
    grad = torch.randn(9, centers).to(storage)
    assert_gradients(
        calls.rbf_backward(gpu, grad, *inputs), oracle.expected("rbf", inputs, grad)[1]
    )


@FORMS
def test_strided_gradients(quick_gpu, features):
    inputs = points(70, 12, features)
    transposed, sliced = torch.randn(12, 70).T, torch.randn(140, 37)[::2, 1::3]
    for grad in (transposed, sliced, torch.ones(1).expand(70, 12), torch.randn(12).expand(70, 12)):
        check_rbf(quick_gpu, inputs, grad=grad)


@DTYPES
@pytest.mark.parametrize("features", [4, 36, 132])
def test_odd_storage_offsets(quick_gpu, features, dtype):
    quick_gpu.settings.misaligned = True
    inputs = points(20, 16, features, dtype)
    check_rbf(quick_gpu, inputs)
    check_rbf_linear(quick_gpu, inputs, *output_layer(inputs, 4))


@FORMS
def test_the_order_of_threads_changes_no_bit(quick_gpu, features):
    inputs = points(140, 70, features)
    weight, grad = output_layer(inputs, 3)[0], torch.randn(140, 3)
    first = calls.rbf_linear_backward(quick_gpu, grad, *inputs, weight)
    quick_gpu.settings.seed = 1
    assert all(map(torch.equal, first, calls.rbf_linear_backward(quick_gpu, grad, *inputs, weight)))


@pytest.mark.parametrize("features", [9, 16, 32, 128, 200])
@pytest.mark.parametrize("kernel", ["gaussian", "cubic", "thin_plate"])
def test_pairs_on_both_sides_of_close(quick_gpu, kernel, features):
    """The product form is at its worst just before differences take over."""
    centers = torch.randn(32, features)
    centers = torch.cat([centers, -centers])
    x = centers + torch.linspace(0.3, 1, 64)[:, None] * torch.randn(64, features)
    check_rbf(quick_gpu, (x, centers, (x - centers).norm(dim=1)), kernel)
