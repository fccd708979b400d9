"""The launch logic at an H100's size. The grids are recorded, but not run."""

import pytest
import torch
from emulation import calls
from emulation.rbf_checks import output_layer, points

MULTIPROCESSORS = 132


@pytest.fixture
def h100(quick_gpu):
    quick_gpu.settings.multiprocessors = MULTIPROCESSORS
    quick_gpu.settings.most_blocks = 0
    return quick_gpu


def train_rbf_linear(gpu, shape, outputs):
    inputs = points(*shape)
    weight, _ = output_layer(inputs, outputs)
    calls.rbf_linear(gpu, *inputs, weight)
    launches, scratch = gpu.launches, gpu.scratch_bytes
    calls.rbf_linear_backward(gpu, torch.ones(shape[0], outputs), *inputs, weight)
    return launches + gpu.launches, max(scratch, gpu.scratch_bytes)


@pytest.mark.parametrize("features", [3, 200])
@pytest.mark.parametrize(("rows", "centers"), [(4096, 512), (4, 50_000), (50_000, 4)])
def test_every_shape_fills_the_chip(h100, rows, centers, features):
    launches, _ = train_rbf_linear(h100, (rows, centers, features), 1)
    sweeps = [launch for launch in launches if launch.kernel.startswith(("direct_", "gemm_"))]
    assert sweeps
    # One wave that is all but full beats two.
    assert all(launch.blocks >= 0.95 * MULTIPROCESSORS for launch in sweeps), sweeps


def test_a_million_rows_against_ten_thousand_centres_take_little_scratch(h100):
    _, scratch = train_rbf_linear(h100, (1_000_000, 10_000, 3), 1)
    assert scratch < 64e6


def test_wide_scratch_does_not_grow_with_rows_times_centres(h100):
    rows, centers, features = 50_000, 10_000, 140
    _, scratch = train_rbf_linear(h100, (rows, centers, features), 3)
    assert scratch < 2 * 4 * (rows + centers) * features + MULTIPROCESSORS * (640 << 10)
