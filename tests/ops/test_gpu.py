"""What only a GPU can show. The other tests also run on it, through their fixtures."""

import copy

import pytest
import torch
from support import forms, make, oracle, scenes

from shallow_ext import RBM, RBFNet, build_info, functional, reference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_the_kernels_are_in_use():
    assert build_info()["gpus"][0]["kernels"]


@pytest.mark.parametrize("clusters", [1, 7])
@pytest.mark.parametrize("features", [3, 7, 13, 32, 50, 127, 200, 333])
def test_inputs_that_fill_the_chip(features, clusters):
    inputs = make.rbf_inputs(20_011, 2500 + features, features, 5, device="cuda")
    homes = 30 * torch.randn(clusters, features, device="cuda")
    for points in inputs[:2]:
        points += homes[torch.arange(len(points)) % clusters]
    for name, given in [("rbf", inputs[:3]), ("rbf_linear", inputs)]:
        function = getattr(functional, name)
        grad = torch.randn_like(function(*given))
        out, grads = oracle.with_gradients(function, given, grad)
        doubles = [tensor.double() for tensor in given]
        pieces = [
            oracle.with_gradients(getattr(reference, name), [x, *doubles[1:]], rows)
            for x, rows in zip(doubles[0].split(200), grad.split(200), strict=True)
        ]
        want = torch.cat([values for values, _ in pieces])
        torch.testing.assert_close(out.double(), want, atol=1e-5, rtol=2e-5)
        of_x, *others = zip(*(gradients for _, gradients in pieces), strict=True)
        for got, expected in zip(grads, [torch.cat(of_x), *map(sum, others)], strict=True):
            oracle.assert_gradient(got, expected)


def both_models(inputs, v0, weights):
    out, grads = oracle.with_gradients(functional.rbf_linear, inputs, inputs[0][:, :2])
    return out, *grads, functional.rbf(*inputs[:3]), functional.gibbs(v0, *weights, 2).ph0


def problem(device):
    inputs = make.rbf_inputs(3000, 500, 70, 2, device=device)
    return (
        inputs,
        make.ratings(50, 300, 0.1, device=device),
        make.rbm_weights(300, 40, device=device),
    )


def test_a_side_stream_and_no_sync():
    given, stream = problem("cuda"), torch.cuda.Stream()
    want = both_models(*given)
    x = given[0][0].clone()
    given[0][0].zero_()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on the wrong stream would run now, and see zeros
        given[0][0].copy_(x)
        torch.cuda.set_sync_debug_mode("error")
        try:
            got = both_models(*given)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    stream.synchronize()
    assert all(map(torch.equal, got, want))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_a_second_gpu():
    results = []
    for device in ("cuda:0", "cuda:1"):
        torch.manual_seed(0)
        results.append(both_models(*problem(device)))
    torch.testing.assert_close(*results, check_device=False)
    assert torch.cuda.current_device() == 0


def test_a_graph_replays_with_fresh_noise():
    rbm, v0, graph = (
        RBM(300, 20, device="cuda"),
        torch.ones(8, 300, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    inputs = make.rbf_inputs(200, 100, 3, device="cuda")
    rbm.gibbs(v0)
    with torch.cuda.graph(graph):
        vk, out = rbm.gibbs(v0, 3).vk, functional.rbf(*inputs)
    graph.replay()
    first = vk.clone()
    inputs[0] += 1
    graph.replay()
    assert 0.4 < (vk != first).float().mean() < 0.6
    assert torch.equal(out, functional.rbf(*inputs))


@pytest.mark.parametrize("result", scenes.SUMMED)
def test_each_replay_chooses_whether_to_skip_far_pairs(skipping, result):
    skipping("auto")
    tensors = scenes.problem(result, "center", (300_000, 15_000, 2, 2), device="cuda")
    forms.call(functional, result, tensors)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = forms.call(functional, result, tensors)
    skipping("0")
    for factor in (100, 0.005):
        tensors["sigmas"] *= factor
        graph.replay()
        oracle.assert_values(out, forms.call(functional, result, tensors))


@pytest.mark.parametrize("features", [3, 40, 200])
def test_a_training_step_in_a_graph(features):
    """As docs/cuda.md shows it."""
    x, y = torch.rand(512, features, device="cuda"), torch.rand(512, 1, device="cuda")
    nets = [RBFNet(features, 64, 1, device="cuda")]
    nets.append(copy.deepcopy(nets[0]))

    def stepper(net):
        optimizer = torch.optim.Adam(net.parameters(), capturable=True, fused=True)

        def step():
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(net(x), y).backward()
            optimizer.step()

        step()
        return step

    eager, captured = map(stepper, nets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured()
    for _ in range(3):
        x.uniform_()
        graph.replay()
        eager()
    torch.testing.assert_close(*(net.state_dict() for net in nets))


@pytest.mark.parametrize("missing_as", [-1.0, 0.3, None])
@pytest.mark.parametrize("shape", [(3001, 333, 131), (600, 2500, 70), (700, 65, 2100)], ids=str)
def test_dense_chains_that_fill_the_chip(shape, missing_as):
    rows, visible, hidden = shape
    v0, key = make.ratings(rows, visible, 0.9), 12345
    W, a, b = make.rbm_weights(visible, hidden)
    W = (W / W.std() / max(visible, hidden) ** 0.5).contiguous()
    v, *weights, keys = (t.cuda() for t in (v0, W, a, b, torch.tensor([key])))
    got = torch.ops.shallow_ext.gibbs(v, None, None, *weights, None, keys, None, 2, missing_as)
    oracle.assert_chain(got, *oracle.gibbs(v0, W, a, b, 2, key, missing_as))


def test_tf32_changes_nothing():
    given = problem("cuda")
    want = both_models(*given)
    torch.set_float32_matmul_precision("high")
    try:
        assert all(map(torch.equal, both_models(*given), want))
    finally:
        torch.set_float32_matmul_precision("highest")


def test_one_key_gives_one_chain_on_both_devices():
    v0, weights = (
        make.ratings(50, 300, 0.1).double(),
        make.rbm_weights(300, 40, dtype=torch.float64),
    )

    def chain(device):
        v, W, a, b, key = (t.to(device) for t in (v0, *weights, torch.tensor([12345])))
        return torch.ops.shallow_ext.gibbs(v, None, None, W, a, b, None, key, None, 5, -1.0)[
            0
        ].cpu()

    assert torch.equal(chain("cpu"), chain("cuda"))
