"""The update and catch-up kernels against dense steps in float64."""

import pytest
import torch
from emulation import calls
from emulation.rbm_checks import model, ratings
from support import oracle

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float", "double"])
RATE, MOMENTUM, SHRINK = 0.05, 0.9, 0.01


def doubles(tensors):
    return [tensor.double().clone() for tensor in tensors]


def chain_results(v0, hidden):
    vk = torch.where(v0 < 0, v0, torch.randint_like(v0, 2))
    return vk, *torch.rand(2, len(v0), hidden, dtype=v0.dtype)


def update(gpu, optimizer, batch, v0, vk, ph0, phk, missing_as):
    gpu.call("Update", v0.dtype, *optimizer, *batch, vk[v0 >= 0], ph0, phk, missing_as, RATE)


def assert_stepped(got, before, after, moved):
    """`a` and the items that `moved` marks are as `after`, and the others exactly as `before`."""
    for index, (tensor, old, new) in enumerate(zip(got, before, after, strict=True)):
        chosen = torch.ones(tensor.shape[1], dtype=torch.bool) if index == 1 else moved
        oracle.assert_values(tensor[:, chosen], new[:, chosen])
        assert torch.equal(tensor[:, ~chosen].double(), old[:, ~chosen])


@DTYPES
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize(
    ("shape", "share"),
    [((1, 1, 1), 1), ((150, 9, 9), 0.6), ((7, 151, 131), 0.05), ((3, 12, 8), 0)],
    ids=["one", "popular items", "rare items", "nothing rated"],
)
def test_update_with_momentum(gpu, shape, share, missing_as, dtype):
    rows, visible, hidden = shape
    v0 = ratings(rows, visible, share, dtype)
    results = chain_results(v0, hidden)
    state = [model(visible, hidden, dtype) for _ in ("parameters", "velocities")]
    before, after = list(map(doubles, state)), list(map(doubles, state))
    gradients = oracle.contrastive_gradients(v0, *results, missing_as)
    oracle.momentum_step(*after, gradients, RATE, MOMENTUM, SHRINK)

    last_step = torch.full((visible,), 3, dtype=torch.int32)
    optimizer = calls.optimizer(*state, last_step, 3, MOMENTUM, SHRINK)
    update(gpu, optimizer, calls.compressed(v0), v0, *results, missing_as)
    moved = (v0 >= 0).any(0) | (missing_as != 0)
    assert torch.equal(last_step, 3 + moved.int())
    for tensors in zip(state, before, after, strict=True):
        assert_stepped(*tensors, moved)


@pytest.mark.parametrize("misaligned", [False, True])
def test_plain_update(gpu, misaligned):
    gpu.settings.misaligned = misaligned
    v0 = ratings(40, 12, 0.5)
    results = chain_results(v0, 12)
    parameters = model(12, 12)[:3]
    before, gradients = doubles(parameters), oracle.contrastive_gradients(v0, *results, -1.0)
    update(gpu, calls.optimizer(parameters), calls.compressed(v0), v0, *results, -1.0)
    for got, old, gradient in zip(parameters, before, gradients, strict=False):
        oracle.assert_values(got, old + RATE * gradient)


def test_update_stays_inside_its_arrays(quick_gpu):
    v0 = torch.ones(3, 8)
    rows, entries, values, _, items = calls.compressed(v0)
    items[:2] = torch.tensor([-5, 8])
    batch = rows, entries, values, torch.tensor([4, 99, -(2**63), 6]), items
    for visible in (8, 100):
        parameters = model(visible, 5)
        update(quick_gpu, calls.optimizer(parameters), batch, v0, *chain_results(v0, 5), 0.0)
        assert all(tensor.isfinite().all() for tensor in parameters)


@DTYPES
@pytest.mark.parametrize("count", [3, 4], ids=["plain", "conditional"])
@pytest.mark.parametrize("listed", [None, [4, 0, 4, 10, -1, 11, 4, 7, 2, 0]], ids=["all", "listed"])
def test_catch_up(gpu, listed, count, dtype):
    visible, hidden, step = 11, 131, 10
    state = [model(visible, hidden, dtype)[:count] for _ in ("parameters", "velocities")]
    last_step = torch.arange(visible, dtype=torch.int32)
    chosen = torch.tensor([listed is None or item in listed for item in range(visible)])
    want = list(map(doubles, state))
    for past in range(step):
        stepped = list(map(doubles, want))
        oracle.momentum_step(*stepped, [0] * 4, RATE, MOMENTUM, SHRINK)
        behind = chosen & (last_step <= past)
        for tensors, moved in zip(want, stepped, strict=True):
            for index in {0, 2, count - 1}:
                tensors[index][:, behind] = moved[index][:, behind]

    items = None if listed is None else torch.tensor(listed, dtype=torch.int32)
    optimizer = calls.optimizer(*state, last_step, step, MOMENTUM, SHRINK)
    gpu.call("CatchUp", dtype, *optimizer, len(listed or last_step), items)
    assert torch.equal(last_step, torch.arange(visible).masked_fill(chosen, step).int())
    for got, expected in zip(state[0] + state[1], want[0] + want[1], strict=True):
        oracle.assert_values(got, expected)
