"""The accuracy promise, on every instruction set."""

import itertools
import random

import pytest
import torch
from support import make, oracle

from shallow_ext import functional, reference
from shallow_ext.functional import KERNELS

DTYPES = [torch.float32, torch.float64]


def check(name, inputs, kernel="gaussian", grad=None):
    options = {} if name == "squared_distances" else {"kernel": kernel}
    columns = len(inputs[3]) if name == "rbf_linear" else len(inputs[1])
    grad = torch.randn(len(inputs[0]), columns) if grad is None else grad
    out, grads = oracle.with_gradients(getattr(functional, name), inputs, grad, **options)
    want, want_grads = oracle.expected(name, inputs, grad, **options)
    oracle.assert_values(out, want)
    with torch.no_grad():
        oracle.assert_values(getattr(functional, name)(*inputs, **options), want)
    for got, expected in zip(grads, want_grads, strict=True):
        oracle.assert_gradient(got, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", [*KERNELS, torch.log1p])
def test_every_kernel(target, kernel, dtype):
    for sizes in [(37, 19, 3), (3, 21, 70), (131, 129, 51), (150, 3, 2)]:
        inputs = make.rbf_inputs(*sizes, 3, device=target, dtype=dtype)
        inputs[0][1] = inputs[1][2]
        check("rbf", inputs[:3], kernel)
        check("rbf_linear", inputs, kernel)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1),
        (4, 3, 2, 3),
        (129, 151, 1, 2),
        (13, 1100, 2, 1),
        (25, 9000, 5, 14),
        (700, 17, 16, 26),
        (151, 300, 33, 7),
        (200, 530, 64, 40),
        (129, 151, 300, 5),
        (1, 151, 129, 16),
        (151, 2, 129, 1),
        (7, 9, 5000, 2),
        (30, 21, 500, 2),
        (1000, 3, 3, 2),
        (1300, 1, 1, 1),
        (210, 20, 7, 30),
        (333, 3, 45, 26),
        (300, 9, 130, 3),
        (7, 600, 40, 50),
    ],
)
def test_awkward_sizes(target, sizes, dtype):
    inputs = make.rbf_inputs(*sizes, device=target, dtype=dtype)
    check("rbf", inputs[:3])
    check("rbf_linear", inputs)
    check("squared_distances", inputs[:2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("few", range(1, 9))
def test_few_centres_and_few_features(target, few, dtype):
    for sizes in [(141, few, 9 - few), (2, 141, few)]:
        inputs = make.rbf_inputs(*sizes, 2, device=target, dtype=dtype)
        check("rbf", inputs[:3])
        check("rbf_linear", inputs)
        check("squared_distances", inputs[:2])


@pytest.mark.parametrize("count", [1, 3, 8])
@pytest.mark.parametrize("sizes", [(30, 40, 2500), (3, 700, 70), (700, 3, 70), (4000, 5, 4)])
def test_thin_problems_on_any_threads(target, threads, sizes, count):
    threads(count)
    inputs = make.rbf_inputs(*sizes, 3, device=target)
    check("rbf", inputs[:3], "matern32")
    check("rbf_linear", inputs, "matern32")


@pytest.mark.parametrize("seed", range(25))
def test_random_problems(target, threads, seed):
    draw = random.Random(seed)
    threads(draw.choice([1, 2, 3, 6]))
    sizes = [int(2 ** draw.uniform(1, top)) for top in (8.5, 8.5, 7, 5.5)]
    inputs = make.rbf_inputs(*sizes, device=target)
    shift = draw.choice([0, 1000])
    inputs[0] += shift
    inputs[1] += shift
    kernel = draw.choice(KERNELS)
    check("rbf", inputs[:3], kernel)
    check("rbf_linear", inputs, kernel)


@pytest.mark.parametrize(
    "sizes", [(30, 20, 3), (2, 20, 70), (140, 130, 100), (140, 3, 2), (5, 6, 300)]
)
@pytest.mark.parametrize("name", ["rbf", "rbf_linear"])
def test_each_subset_of_gradients(target, name, sizes):
    inputs = make.rbf_inputs(*sizes, 2 if name == "rbf_linear" else None, device=target)
    grad = torch.randn(sizes[0], 2 if name == "rbf_linear" else sizes[1])
    _, want = oracle.expected(name, inputs, grad)
    for needs in itertools.product([False, True], repeat=len(inputs)):
        leaves = [t.clone().requires_grad_(need) for t, need in zip(inputs, needs, strict=True)]
        if any(needs):
            getattr(functional, name)(*leaves).backward(grad.to(target))
        for leaf, expected in itertools.compress(zip(leaves, want, strict=True), needs):
            oracle.assert_gradient(leaf.grad, expected)


@pytest.mark.parametrize("features", [2, 256])
@pytest.mark.parametrize("kernel", [*KERNELS, torch.log1p])
def test_map_coordinates(target, kernel, features):
    def points(count):
        near_paris = torch.tensor([48.8, 2.3]) + (torch.rand(count, 2) - 0.5) * 0.14
        return torch.nn.functional.pad(near_paris, (0, features - 2)).to(target)

    check("rbf", [points(150), points(130), torch.full((130,), 0.01, device=target)], kernel)


@pytest.mark.parametrize("clusters", [2, 40])
@pytest.mark.parametrize("kernel", ["gaussian", "linear", "thin_plate"])
def test_tight_clusters_far_apart(target, kernel, clusters):
    """No single origin makes the product form safe here."""
    homes = torch.randn(clusters, 100) * 300
    x, centers = (homes[torch.arange(n) % clusters] + torch.randn(n, 100) * 0.1 for n in (160, 130))
    close = (torch.arange(160)[:, None] - torch.arange(130)) % clusters == 0
    inputs = [t.to(target) for t in (x, centers, torch.ones(130))]
    check("rbf", inputs, kernel, grad=torch.randn(160, 130) * close)


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_scale_of_distance_and_width(target, kernel):
    x, centers = torch.rand(5, 3) + 0.5, torch.rand(4, 3) * -0.3
    sigmas, grad = torch.rand(4) * 0.5 + 1.7, torch.rand(5, 4) + 0.5
    for distance, width in itertools.product([10.0**n for n in range(-15, 16, 3)], repeat=2):
        inputs = [t.to(target) for t in (x * distance, centers * distance, sigmas * width)]
        want, want_grads = oracle.expected("rbf", inputs, grad, kernel=kernel)
        if want.abs().max() > 1e37:
            continue
        out, grads = oracle.with_gradients(functional.rbf, inputs, grad, kernel=kernel)
        oracle.assert_values(out, want)
        oracle.assert_values(reference.rbf(*inputs, kernel), want)
        for got, expected in zip(grads, want_grads, strict=True):
            # The documented floor: so far out, a gradient this small may be flushed to 0.
            flushed = distance / width > 1e22 and expected.norm() < 1e-31 and not got.any()
            if expected.norm() < 1e37 and not flushed:
                oracle.assert_gradient(got, expected, scale=expected.norm().clamp_min(1e-30))


@pytest.mark.parametrize(
    "kernel", ["gaussian", "exponential", "inverse_multiquadric", "linear", torch.tanh]
)
def test_all_scales_in_one_call(target, kernel):
    scales = 10.0 ** torch.arange(-15, 16.0)
    inputs = [torch.randn(31, 2) * scales[:, None], torch.zeros(31, 2), scales]
    check("rbf", [t.to(target) for t in inputs], kernel)


def test_long_sums_of_equal_terms_do_not_drift(target):
    def full(value, *shape):
        return torch.full(shape, value, device=target)

    check(
        "rbf",
        [full(0.3, 1_100_000, 2), full(0.1, 2, 2), full(0.7, 2)],
        grad=torch.ones(1_100_000, 2),
    )
    check(
        "rbf",
        [full(0.3, 1, 2), full(0.1, 100_000, 2), full(0.7, 100_000)],
        grad=torch.ones(1, 100_000),
    )
    check("rbf", [full(1.1, 20, 4000), full(0.3, 20, 4000), full(40.0, 20)], "cubic")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", ["gaussian", "linear", "cubic"])
@pytest.mark.parametrize(
    "sizes",
    [
        (45, 70, 5),
        (150, 3, 2),
        (60, 5, 70),
        (5, 6, 300),
        (150, 130, 50),
        (5, 6, 3001),
        (3, 700, 70),
        (140, 300, 100),
        (4000, 9, 17),
    ],
)
def test_half_types_are_the_float32_result_rounded(target, sizes, kernel, dtype):
    rows, centers, _ = sizes
    inputs = make.rbf_inputs(*sizes, 3, device=target, dtype=dtype)
    inputs[2] *= torch.logspace(-3, 1, centers).to(inputs[2])  # to reach subnormals and overflow
    for function, given in [(functional.rbf, inputs[:3]), (functional.rbf_linear, inputs)]:
        grad = torch.randn(rows, centers if len(given) == 3 else 3).to(dtype)
        out, grads = oracle.with_gradients(function, given, grad, kernel=kernel)
        singles = [tensor.float() for tensor in given]
        want, want_grads = oracle.with_gradients(function, singles, grad, kernel=kernel)
        for got, expected in zip([out, *grads], [want, *want_grads], strict=True):
            assert torch.equal(got, expected.to(dtype))


@pytest.mark.parametrize(
    "sizes", [(900, 300, 3, 2), (300, 280, 100, 20), (9000, 3, 2, 2), (30, 40, 2000, 2)]
)
def test_results_repeat_exactly(target, sizes):
    inputs = make.rbf_inputs(*sizes, device=target)
    for function, given, columns in [
        (functional.rbf, inputs[:3], sizes[1]),
        (functional.rbf_linear, inputs, sizes[3]),
    ]:
        grad = torch.randn(sizes[0], columns)
        first, first_grads = oracle.with_gradients(function, given, grad)
        for _ in range(5):
            out, grads = oracle.with_gradients(function, given, grad)
            assert all(map(torch.equal, [out, *grads], [first, *first_grads]))
