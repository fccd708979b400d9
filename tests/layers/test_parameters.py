"""The layers among optimizers, savers, pruning and parametrizations."""

import copy

import pytest
import safetensors.torch
import torch
from support import make, oracle
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from shallow_ext import RBF, RBM, Ratings, RBFNet, Recipe, train_rbm
from shallow_ext.functional import KERNELS

forms = pytest.mark.parametrize("form", [lambda v: v, Ratings.from_dense], ids=["dense", "Ratings"])


def places(module):
    return [(p.data_ptr(), p.stride()) for p in module.parameters()]


class Masked(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.register_buffer("mask", mask)

    def forward(self, value):
        return value * self.mask


class Exp(nn.Module):
    def forward(self, value):
        return value.exp()


class InvertibleExp(Exp):
    def right_inverse(self, value):
        return value.log()


def test_a_fused_optimizer_steps_by_the_gradient():
    rbm = RBM(3, 2)
    rbm.W.data.zero_()
    rbm.W.grad = torch.arange(6.0).view(2, 3)
    torch.optim.SGD([rbm.W], lr=1, fused=True).step()
    assert (-rbm.W).tolist() == [[0, 1, 2], [3, 4, 5]]


@forms
def test_a_trained_rbm_under_lbfgs_and_safetensors(device, form, tmp_path):
    rbm, v = RBM(6, 3, conditional=True, device=device), make.ratings(30, 6, 0.8, device=device)
    train_rbm(rbm, v, epochs=1)
    optimizer = torch.optim.LBFGS(rbm.parameters(), line_search_fn="strong_wolfe")
    before = rbm.log_likelihood(v).mean()

    def loss():
        optimizer.zero_grad()
        (value := -rbm.log_likelihood(form(v)).mean()).backward()
        return value

    optimizer.step(loss)
    assert rbm.log_likelihood(v).mean() > before + 0.1
    assert torch.equal(nn.utils.parameters_to_vector(rbm.parameters())[:18], rbm.W.flatten())
    safetensors.torch.save_file(rbm.state_dict(), tmp_path / "rbm")
    assert torch.equal(safetensors.torch.load_file(tmp_path / "rbm", device)["U"], rbm.U)


@forms
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_tied_weights_stay_tied(device, form, transposed, missing_as):
    rbm = RBM(6, 3, missing_as=missing_as, device=device)
    other = nn.Linear(*((3, 6) if transposed else (6, 3)), device=device)
    rbm.W.data = other.weight.data.t() if transposed else other.weight.data
    v, where = form(make.ratings(30, 6, 0.8, device=device)), places(rbm)
    for job in [
        lambda: rbm.train(v, *rbm.gibbs(v)),
        lambda: train_rbm(rbm, v, validation=v, epochs=2),
        rbm.reset_parameters,
    ]:
        before = other.weight.clone()
        job()
        assert places(rbm) == where
        assert not torch.equal(other.weight, before)
    rbm, other = copy.deepcopy((rbm, other))
    assert rbm.W.stride() == where[0][1]


@pytest.mark.parametrize("train", [lambda rbm, v: rbm.train(v, *rbm.gibbs(v)), train_rbm])
def test_a_graph_notices_that_its_weights_were_trained(train):
    rbm, v = RBM(6, 3), make.ratings(30, 6, 0.8)
    total = rbm.W.square().sum()
    train(rbm, v)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        total.backward()


MASKINGS = {
    "parametrized": lambda m, name, mask: parametrize.register_parametrization(
        m, name, Masked(mask)
    ),
    "pruned": prune.custom_from_mask,
}
maskings = pytest.mark.parametrize("apply_mask", MASKINGS.values(), ids=MASKINGS)


@forms
@maskings
def test_a_masked_rbm_takes_the_masked_update(device, form, apply_mask):
    plain = RBM(6, 3, conditional=True, device=device)
    mask = (torch.rand_like(plain.W) < 0.5).float()
    plain.W.data *= mask
    masked, v = copy.deepcopy(plain), form(make.ratings(30, 6, 0.8, device=device))
    apply_mask(masked, "W", mask)
    chain = plain.gibbs(v)
    for rbm in (plain, masked):
        rbm.train(v, *chain)
    torch.testing.assert_close(masked.weights(), [plain.W * mask, *plain.weights()[1:]])


@maskings
@pytest.mark.parametrize("settings", [{}, {"implicit": True}, {"persistent": True}], ids=str)
def test_the_trainer_under_a_mask_of_ones_is_the_plain_trainer(device, apply_mask, settings):
    plain = RBM(9, 3, missing_as=0, device=device, dtype=torch.float64)
    masked, v = copy.deepcopy(plain), make.ratings(30, 9, 0.3)
    apply_mask(masked, "W", torch.ones_like(plain.W))
    for rbm in (plain, masked):
        train_rbm(rbm, v, epochs=3, batch_size=7, seed=0, weight_decay=0.1, **settings)
    torch.testing.assert_close(masked.weights(), plain.weights())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("normalise", [parametrizations.weight_norm, nn.utils.weight_norm])
def test_a_weight_normed_rbm_learns_and_resumes(normalise, tmp_path):
    v = torch.tensor([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]).repeat(20, 1)
    rbms = []
    for lengths in ([30], [10, 30]):
        torch.manual_seed(0)
        rbms.append(normalise(RBM(6, 4), "W"))
        for epochs in lengths:
            path = tmp_path / str(len(lengths))
            train_rbm(rbms[-1], v, Recipe(epochs), batch_size=5, k=5, seed=0, checkpoint=path)
    assert rbms[0].log_likelihood(v).mean() > -2  # from -4.2
    assert torch.equal(rbms[0].W, rbms[1].W)


def test_a_pruned_rbm_follows_an_optimizer_outside_forward():
    rbm, v = prune.l1_unstructured(RBM(6, 3), "W", 0.5), make.ratings(30, 6, 0.8)
    optimizer = torch.optim.SGD(rbm.parameters(), 1)
    for _ in range(3):
        (rbm.free_energy(v) - rbm.free_energy(rbm.gibbs(v).vk)).mean().backward()
        optimizer.step()
    want = (v @ (rbm.W_orig * rbm.W_mask).t() + rbm.a).sigmoid()
    oracle.assert_values(rbm.sample_h(v)[0], want)


def test_weights_that_cannot_be_reached_are_an_error():
    v = make.ratings(30, 6, 0.8)
    frozen = parametrizations.weight_norm(RBM(6, 3), "W").requires_grad_(False)
    loose = RBM(6, 3)
    del loose.W
    loose.W = torch.zeros(3, 6)
    for rbm, message in [(frozen, "requires_grad_"), (loose, "make it a Parameter")]:
        for train in (lambda rbm: rbm.train(v, *rbm.gibbs(v)), lambda rbm: train_rbm(rbm, v)):
            with pytest.raises(ValueError, match=message):
                train(rbm)
    biased = parametrize.register_parametrization(RBM(6, 3), "b", Exp())
    with pytest.raises(ValueError, match="biases_from_data=False"):
        train_rbm(biased, v, biases_from_data=True)


STARTS = {"reset": RBF.reset_parameters, "init_from": lambda rbf: rbf.init_from(torch.rand(99, 3))}
starts = pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)


@starts
def test_a_start_goes_through_the_inverse_and_the_mask(start):
    plain, changed, mask = RBF(3, 5), RBF(3, 5), torch.rand(5, 3).round()
    parametrize.register_parametrization(changed, "sigmas", InvertibleExp())
    where = places(prune.custom_from_mask(changed, "centers", mask))
    for layer in (plain, changed):
        torch.manual_seed(1)
        start(layer)
    torch.testing.assert_close(changed.sigmas, plain.sigmas)
    torch.testing.assert_close(changed.centers, plain.centers * mask)
    assert places(changed) == where


@starts
def test_a_start_with_no_inverse_changes_nothing(start):
    layer = parametrize.register_parametrization(RBF(3, 5), "sigmas", Exp())
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match=r"sigmas is parametrized by Exp.*no right_inverse"):
        start(layer)
    torch.testing.assert_close(layer.state_dict(), before, atol=0, rtol=0)


def test_an_rbm_starts_through_weight_norm():
    rbm = parametrizations.weight_norm(RBM(400, 50), "W")
    rbm.parametrizations.W.original0.data.fill_(9)
    rbm.reset_parameters()
    assert rbm.W.std().item() == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("compiling", [False, True])
def test_a_parametrized_and_pruned_net_stays_fused(device, compiling):
    net, x, saved = RBFNet(3, 200, 1, device=device), torch.rand(500, 3, device=device), []
    parametrize.register_parametrization(net.rbf, "sigmas", InvertibleExp())
    prune.l1_unstructured(net.linear, "weight", 0.5)
    net.linear.weight_orig.data *= 2
    run = torch.compile(net, backend="aot_eager", fullgraph=True) if compiling else net
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        got = run(x)
    assert max(saved) == 500 * 3
    want = net.linear(net.rbf(x))
    oracle.assert_values(got, want)
    found = (torch.autograd.grad(out.sum(), list(net.parameters())) for out in (got, want))
    for one, expected in zip(*found, strict=True):
        oracle.assert_gradient(one, expected)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("features", [1, 2, 3, 30, 784, 20_000])
@pytest.mark.parametrize("centers", [3, 64])
def test_every_start_has_gradients(kernel, features, centers):
    x = torch.rand(40, features) * 2 - 1
    for seed in range(5):
        torch.manual_seed(seed)
        net = RBFNet(features, centers, 1, kernel)
        net(x).sum().backward()
        for parameter in (net.rbf.centers, net.linear.weight):
            assert 1e-4 < parameter.grad.norm() < 1e7
