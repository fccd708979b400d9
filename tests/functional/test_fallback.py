"""The reference, as the path of a device that has no kernels."""

import random

import pytest
import torch
from support import make, oracle
from torch.utils._python_dispatch import TorchDispatchMode

from shallow_ext import RBM, Ratings, functional, reference, train_rbm
from shallow_ext._core.checks import check_float64
from shallow_ext._core.tensors import add_rows
from shallow_ext.cli import launch
from shallow_ext.optim import contrastive


class Largest(TorchDispatchMode):
    """The most elements that any operator gave."""

    elements = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        out = operator(*arguments, **options or {})
        self.elements = max(self.elements, out.numel() if torch.is_tensor(out) else 0)
        return out


@pytest.fixture
def no_kernels(monkeypatch):
    for module in (functional.rbm, contrastive):
        monkeypatch.setattr(module, "use_kernels", lambda _: False)


@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("squared_distances", 2, {}),
        ("rbf", 3, {}),
        ("rbf_linear", 5, {}),
        ("rbf", 3, {"kernel": lambda u: u - u.mean()}),
    ],
)
def test_rbf_holds_a_block_at_a_time(monkeypatch, name, count, options):
    x, *rest = make.rbf_inputs(120, 20, 30, 2, dtype=torch.float64)[:count]
    inputs, function, saved = [x.view(3, 40, 30), *rest], getattr(reference, name), []
    grad = torch.randn_like(function(*inputs, **options))
    want = oracle.with_gradients(function, inputs, grad, **options)
    monkeypatch.setattr("shallow_ext.reference.blocks.BLOCK", 4200)
    hooks = (lambda t: saved.append(t.numel()) or t), (lambda t: t)
    with Largest() as largest, torch.autograd.graph.saved_tensors_hooks(*hooks):
        got = oracle.with_gradients(function, inputs, grad, **options)
    torch.testing.assert_close(got, want)
    assert largest.elements == 4200
    assert sum(saved) < 120 * 20 * 30 / 2


def test_blocks_have_higher_derivatives(monkeypatch):
    x, *rest = make.rbf_inputs(9, 4, 2, 1, dtype=torch.float64)

    def total(x):
        return reference.rbf_linear(x, *rest).square().sum()

    want = torch.func.hessian(total)(x)
    monkeypatch.setattr("shallow_ext.reference.blocks.BLOCK", 16)
    torch.testing.assert_close(torch.func.hessian(total)(x), want)
    torch.testing.assert_close(torch.autograd.functional.hessian(total, x), want)


@pytest.mark.usefixtures("no_kernels")
@pytest.mark.parametrize("seed", range(20))
def test_it_draws_what_the_kernels_draw(seed):
    draw = random.Random(seed)
    rows, visible, hidden = (draw.randint(low, 50) for low in (8, 1, 1))
    v0, (W, a, b) = make.ratings(rows, visible, draw.random()), make.rbm_weights(visible, hidden)
    options = {
        "missing_as": draw.choice([-1.0, 0.0, None]),
        "U": draw.choice([None, W / 3]),
        "row_ids": draw.choice([None, torch.randint(2**62, (rows,))]),
    }
    for given in [v0] + ([] if options["missing_as"] is None else [Ratings.from_dense(v0)]):
        want = oracle.gibbs(v0, W, a, b, 3, make.next_key(), **options)
        vk, ph0, phk = functional.gibbs(given, W, a, b, 3, **options)
        oracle.assert_chain((vk.to_dense(), ph0, phk), *want)
    for layer, sample in [
        ("hidden", lambda: functional.sample_h(v0, W, a, **options)),
        ("visible", lambda: functional.sample_v(ph0, W, b, row_ids=options["row_ids"])),
    ]:
        key, (p, drawn) = make.next_key(), sample()
        uniforms = oracle.uniforms(key, torch.ones_like(p).bool(), 0, layer, options["row_ids"])
        assert torch.equal(drawn, (uniforms < p).float())


def test_it_trains_as_the_kernels_do_and_keeps_ratings_sparse(request):
    users, items = torch.arange(900) % 300, torch.randperm(60_000)[:900]
    ratings = Ratings.from_triples(users, items, items % 2, (300, 60_000))

    def trained():
        torch.manual_seed(0)
        rbm = RBM(60_000, 3, missing_as=0, conditional=True, dtype=torch.float64)
        train_rbm(rbm, ratings, epochs=2, batch_size=300)
        return rbm.state_dict()

    want = trained()
    request.getfixturevalue("no_kernels")
    with Largest() as largest:
        torch.testing.assert_close(trained(), want)
    assert largest.elements <= 2**22


@pytest.mark.parametrize(("fits", "device"), [(True, "cuda"), (False, "cpu")])
def test_commands_take_a_gpu_only_with_kernels(monkeypatch, fits, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(launch, "cuda_kernels_fit", lambda index: fits)
    assert launch._usable_device("auto") == device


def test_a_device_without_float64_is_named(monkeypatch):
    def ones(*_, **__):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    monkeypatch.setattr(torch, "ones", ones)
    for check in (check_float64, launch._usable_device):
        with pytest.raises(ValueError, match=r"mps.*float64.*cpu"):
            check("mps")


def test_sums_off_the_cpu_use_no_atomics():
    operators = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            operators.append(operator)
            return operator(*arguments, **options or {})

    totals, rows = torch.empty(3, 2, device="meta"), torch.arange(3, device="meta")
    with Record():
        add_rows(totals, rows, totals)
    assert operators == [torch.ops.aten.index_put_.default]
