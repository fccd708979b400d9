import itertools

import pytest
import torch
from support import make, oracle

from shallow_ext import RBM, Ratings
from shallow_ext.optim import contrastive

forms = pytest.mark.parametrize("form", [lambda v: v, Ratings.from_dense], ids=["dense", "Ratings"])

LAYOUTS = {
    "contiguous": lambda W: W,
    "item-major": lambda W: W.t().contiguous().t(),
    "strided": lambda W: W.repeat_interleave(2, 1)[:, ::2],
}


def random_rbm(nv, nh, device="cpu", dtype=torch.float64, **options):
    rbm = RBM(nv, nh, device=device, dtype=dtype, **options)
    with torch.no_grad():
        for weight in rbm.weights():
            weight.normal_(0, 0.5)
    return rbm


def dense(v):
    return v.to_dense()


def test_the_start():
    rbm = RBM(400, 50)
    assert [tuple(p.shape) for p in rbm.parameters()] == [(50, 400), (1, 50), (1, 400)]
    assert list(rbm.state_dict()) == ["W", "a", "b"]
    assert rbm.W.std().item() == pytest.approx(0.01, rel=0.05)
    assert not rbm.a.any()
    assert not rbm.b.any()


def test_train_and_eval_keep_their_meaning():
    rbm = RBM(3, 2)
    assert not rbm.eval().training
    assert rbm.train().training
    assert not rbm.train(False).training
    assert rbm.train(mode=True).training
    assert not torch.nn.Sequential(rbm).eval()[0].training
    with pytest.raises(TypeError, match="all four"):
        rbm.train(torch.ones(1, 3))


def test_the_textbook_loop_runs_and_learns(device):
    likes = torch.rand(40) < 0.5
    ratings = likes.float().expand(60, 40).masked_fill(torch.rand(60, 40) < 0.5, -1).to(device)
    rbm, losses = RBM(40, 10, device=device), []
    for v0 in ratings.repeat(4, 1).split(20):
        vk, (ph0, _) = v0, rbm.sample_h(v0)
        for _ in range(3):
            _, hk = rbm.sample_h(vk)
            _, vk = rbm.sample_v(hk)
            vk[v0 < 0] = v0[v0 < 0]
        phk, _ = rbm.sample_h(vk)
        rbm.train(v0, vk, ph0, phk)
        losses.append(torch.mean(torch.abs(v0[v0 >= 0] - vk[v0 >= 0])))
    assert not any(t.requires_grad for t in (ph0, hk, vk, *rbm.gibbs(v0, 2)))
    assert losses[0] > 0.4
    assert losses[-1] < 0.05


@forms
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize(
    ("nv", "nh", "share"), [(9, 9, 0.5), (151, 70, 0.1), (5, 3, 0), (900, 19, 0.02)]
)
@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_update_by_value(target, form, missing_as, nv, nh, share, conditional, layout):
    rbm = random_rbm(nv, nh, target, torch.float32, missing_as=missing_as, conditional=conditional)
    for matrix in rbm.weights()[::3]:
        matrix.data = LAYOUTS[layout](matrix.data)
    v0 = form(make.ratings(12, nv, share, device=target))
    vk, ph0, phk = rbm.gibbs(v0, 2)
    steps = oracle.contrastive_gradients(dense(v0), dense(vk), ph0, phk, missing_as)
    want = [
        weight.cpu().double() + step for weight, step in zip(rbm.weights(), steps, strict=False)
    ]
    rbm.train(v0, vk, ph0, phk)
    for got, expected in zip(rbm.weights(), want, strict=True):
        oracle.assert_values(got, expected)


@forms
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_a_long_update_is_taken_in_blocks(monkeypatch, device, form, missing_as):
    monkeypatch.setattr(contrastive, "_MOST_PRODUCTS", 1)
    rbm = random_rbm(9, 4, device, missing_as=missing_as)
    v0 = form(make.ratings(300, 9, 0.5, device=device, dtype=torch.float64))
    vk, ph0, phk = rbm.gibbs(v0)
    steps = oracle.contrastive_gradients(dense(v0), dense(vk), ph0, phk, missing_as)
    want = [weight.cpu() + step for weight, step in zip(rbm.weights(), steps, strict=False)]
    for got, expected in zip(rbm.train(v0, vk, ph0, phk).weights(), want, strict=True):
        oracle.assert_values(got, expected)


@forms
def test_a_nan_weight_stops_training(device, form):
    rbm, v0 = RBM(6, 3, device=device), form(make.ratings(4, 6, 0.9, device=device))
    rbm.W.data[1, 2] = torch.nan
    with pytest.raises(FloatingPointError, match="NaN"):
        rbm.train(v0, *rbm.gibbs(v0))
    assert not rbm.b.any()


def test_a_bad_update_changes_nothing():
    rbm, v0 = RBM(6, 3), make.ratings(4, 6, 0.7)
    vk, ph0, phk = rbm.gibbs(v0)
    before, other = rbm.W.clone(), Ratings.from_dense(torch.ones(4, 6))
    for arguments, message in [
        ((v0 * 5, vk, ph0, phk), "binarise"),
        ((v0, vk[:2], ph0, phk), r"vk has shape \(2, 6\)"),
        ((v0, vk, ph0, phk[:, :2]), r"phk has shape \(4, 2\)"),
        ((Ratings.from_dense(v0), other, ph0, phk), "rated entries of v0"),
    ]:
        with pytest.raises(ValueError, match=message):
            rbm.train(*arguments)
    assert torch.equal(rbm.W, before)


@forms
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_forward_and_predict(device, form, missing_as):
    rbm = random_rbm(20, 6, device, missing_as=missing_as, conditional=True)
    v = make.ratings(9, 20, 0.3, device=device, dtype=torch.float64)
    want = (
        v.masked_fill(v < 0, missing_as) @ rbm.W.T + (v >= 0).double() @ rbm.U.T + rbm.a
    ).sigmoid()
    oracle.assert_values(rbm(form(v)), want)
    oracle.assert_values(rbm.sample_h(form(v))[0], want)
    found = [torch.autograd.grad(p.sum(), (rbm.W, rbm.U, rbm.a)) for p in (rbm(form(v)), want)]
    torch.testing.assert_close(*found)
    users, items = [8, 0, 0, 3], [19, 4, 4, 0]
    oracle.assert_values(
        rbm.predict(form(v), users, items), (want @ rbm.W + rbm.b).sigmoid()[users, items]
    )
    with pytest.raises(ValueError, match="items holds 20"):
        rbm.predict(form(v), [0], [20])


@forms
def test_free_energy_is_stable(form):
    rbm = RBM(1, 1)
    rbm.a.data.fill_(100)
    assert rbm.free_energy(form(torch.zeros(1, 1))).item() == -100


@forms
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_the_free_energy_gap_has_the_update_as_its_gradient(device, form, missing_as):
    rbm = random_rbm(20, 6, device, missing_as=missing_as, conditional=True)
    v0 = form(make.ratings(9, 20, 0.3, device=device, dtype=torch.float64))
    vk, ph0, phk = rbm.gibbs(v0)
    (rbm.free_energy(v0) - rbm.free_energy(vk)).sum().backward()
    steps = oracle.contrastive_gradients(dense(v0), dense(vk), ph0, phk, missing_as)
    for weight, step in zip(rbm.weights(), steps, strict=True):
        oracle.assert_values(-weight.grad, step)


def completions(row):
    rows = row.repeat(2 ** int((row >= 0).sum()), 1)
    rows[:, row >= 0] = torch.tensor(
        list(itertools.product([0, 1], repeat=int((row >= 0).sum())))
    ).to(row)
    return rows


@forms
@pytest.mark.parametrize("nh", [3, 9])
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize("row", [[1, 1, 1, 1, 1], [1, -1, 0, -1, 1]])
def test_likelihoods_against_enumeration(form, nh, missing_as, row):
    rbm = random_rbm(5, nh, missing_as=missing_as, conditional=True)
    rows = completions(torch.tensor(row).double())
    hs = completions(torch.ones(nh).double())
    inputs = (
        rows.masked_fill(rows < 0, missing_as) @ rbm.W.T + (rows >= 0).double() @ rbm.U.T + rbm.a
    )
    weights = (inputs @ hs.T + rows.clamp_min(0) @ rbm.b.T).exp().sum(1)
    oracle.assert_values(rbm.log_likelihood(form(rows)), (weights / weights.sum()).log())
    if min(row) >= 0:
        oracle.assert_values(rbm.log_partition(), weights.sum().log())
    neighbours = (rows[:, None] != rows).sum(2) == 1
    pseudo = ((weights[:, None] / (weights[:, None] + weights)).log() * neighbours).sum(1)
    oracle.assert_values(rbm.pseudo_log_likelihood(form(rows)), pseudo)


def test_too_large_to_enumerate():
    with pytest.raises(ValueError, match="at most 24"):
        RBM(100, 25).log_partition()


def test_any_torch_optimizer_raises_the_exact_likelihood():
    v0 = torch.tensor([[1.0, 1, 1, 0, 0, -1], [0, 0, -1, 1, 1, 1]]).repeat(20, 1)
    rbm = RBM(6, 4, missing_as=0)
    before, optimizer = rbm.log_likelihood(v0).mean(), torch.optim.Adam(rbm.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        (rbm.free_energy(v0) - rbm.free_energy(rbm.gibbs(v0).vk)).mean().backward()
        optimizer.step()
    assert before < -3.4
    assert rbm.log_likelihood(v0).mean() > -1
