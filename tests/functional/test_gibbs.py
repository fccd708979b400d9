"""The Gibbs chain and the single draws, sample by sample and in law."""

import itertools
import random

import pytest
import torch
from support import make, oracle

from shallow_ext import Ratings, functional, reference
from shallow_ext._ops import batches
from shallow_ext.functional import gibbs, sample_h, sample_v

both = pytest.mark.parametrize("module", [functional, reference], ids=["fused", "reference"])


@pytest.mark.parametrize(
    ("counter", "key", "want"),
    [
        ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((2**32 - 1,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0_A4093822,
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_the_oracle_matches_random123s_published_vectors(counter, key, want):
    assert tuple(oracle.philox(counter, key).tolist()) == want


def check_chain(v0, weights, k, compressed=False, **options):
    want = oracle.gibbs(v0, *weights, k, make.next_key(v0.device.type), **options)
    before = v0.clone()
    vk, ph0, phk = gibbs(Ratings.from_dense(v0) if compressed else v0, *weights, k, **options)
    oracle.assert_chain((vk.to_dense() if compressed else vk, ph0, phk), *want)
    assert torch.equal(v0, before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("missing_as", [-1.0, 0.0, 0.5])
@pytest.mark.parametrize(
    ("rows", "visible", "hidden", "share", "k"),
    [
        (1, 1, 1, 1, 1),
        (7, 5, 5, 0.5, 3),
        (9, 60, 12, 0.2, 40),
        (40, 700, 100, 0.07, 10),
        (19, 151, 129, 0.3, 2),
        (30, 151, 33, 0.9, 3),
        (110, 200, 64, 1, 2),
        (4, 1300, 7, 1, 2),
        (12, 40, 700, 0.2, 2),
        (70, 300, 2, 0.03, 4),
        (30, 2300, 3, 0.6, 2),
        (8, 700, 210, 0.8, 2),
        (6, 900, 300, 0.1, 19),
        (25, 500, 5, 0.15, 3),
        (2, 1500, 100, 0.05, 1),
        (5, 9000, 37, 0.005, 6),
        (40, 9000, 5, 0.001, 2),
    ],
)
def test_sample_by_sample(target, rows, visible, hidden, share, k, missing_as, dtype):
    v0 = make.ratings(rows, visible, share, device=target, dtype=dtype)
    weights = make.rbm_weights(visible, hidden, device=target, dtype=dtype)
    check_chain(v0, weights, k, missing_as=missing_as)
    check_chain(v0, weights, k, compressed=True, missing_as=missing_as)
    for compressed in (False, True):
        contiguous = weights[0].contiguous(), *weights[1:]
        check_chain(v0, contiguous, k, compressed, missing_as=missing_as)


@pytest.mark.parametrize("seed", range(20))
def test_random_chains(target, threads, seed):
    draw = random.Random(seed)
    threads(draw.choice([1, 2, 5]))
    rows, visible, hidden = (int(2 ** draw.uniform(low, 8)) for low in (3, 0, 0))
    v0 = make.ratings(rows, visible, draw.choice([0.05, 0.4, 0.8, 1]), device=target)
    v0 = torch.where(v0 > 0, torch.rand_like(v0), v0)  # probabilities feed h as they are
    W, a, b = make.rbm_weights(visible, hidden, device=target)
    options = {
        "missing_as": draw.choice([-1.0, 0.0]),
        "U": draw.choice([None, torch.randn_like(W) * 0.1]),
        "row_ids": draw.choice([None, torch.randint(2**40, (rows,), device=target)]),
    }
    W = draw.choice([W, W.contiguous()])
    check_chain(v0, (W, a, b), draw.choice([1, 2, 3, 4, 9]), draw.random() < 0.5, **options)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("share", [0, 0.004])
def test_a_few_rows_of_a_conditional_rbm_with_many_items(target, compressed, share):
    W, a, b = (weight.contiguous() for weight in make.rbm_weights(9000, 40, device=target))
    v0 = make.ratings(4, 9000, share, device=target)
    check_chain(v0, (10 * W, a, b), 5, compressed, missing_as=0.0, U=torch.randn_like(W) / 9)


@pytest.mark.parametrize("conditional", [False, True])
def test_columns_gathered_by_torch_give_the_same_draws(monkeypatch, conditional):
    """As for a GPU, or a 16-bit type."""
    monkeypatch.setattr(batches, "_copies_all_of", lambda W: True)
    W, a, b = (weight.contiguous() for weight in make.rbm_weights(900, 40))
    U = torch.randn_like(W) / 9 if conditional else None
    check_chain(make.ratings(6, 900, 0.02), (5 * W, a, b), 3, True, missing_as=0.0, U=U)


@pytest.mark.parametrize("rows", [3, 50])
def test_unmasked_takes_any_real_values(target, rows):
    v0 = torch.randn(rows, 40, device=target) * 2
    check_chain(v0, make.rbm_weights(40, 21, device=target), 2, missing_as=None)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_any_negative_is_missing_and_comes_back(target, share):
    v0 = make.ratings(20, 50, share, device=target)
    v0 = torch.where(v0 < 0, -9 * torch.rand_like(v0) - 0.001, v0)
    check_chain(v0, make.rbm_weights(50, 8, device=target), 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (3, 151, 100), (50, 129, 17), (200, 70, 256), (2, 1300, 150)]
)
@pytest.mark.parametrize("share", [0.1, 1])
@pytest.mark.parametrize("hidden_major", [False, True])
def test_single_draws(target, sizes, share, dtype, hidden_major):
    rows, visible, hidden = sizes
    v = make.ratings(rows, visible, share, device=target, dtype=dtype)
    W, a, b = make.rbm_weights(visible, hidden, device=target, dtype=dtype)
    W = W.contiguous() if hidden_major else W
    h = torch.randn(rows, hidden, device=target, dtype=dtype)
    for layer, draw, logits in [
        ("hidden", lambda: sample_h(v, W, a), v.double() @ W.double().T + a),
        ("hidden", lambda: sample_h(Ratings.from_dense(v), W, a), v.double() @ W.double().T + a),
        ("visible", lambda: sample_v(h, W, b), h.double() @ W.double() + b),
    ]:
        uniforms = oracle.uniforms(make.next_key(target), torch.ones_like(logits).bool(), 0, layer)
        probabilities, sample = (tensor.cpu() for tensor in draw())
        oracle.assert_values(probabilities, logits.sigmoid())
        assert torch.equal(sample, (uniforms < probabilities).to(dtype))


@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize("row", [[1, 0, 1], [1, -1, 0, -1, -1, -1, -1, 1, -1]])
def test_the_exact_law(target, row, missing_as):
    """Counts of the 8 outcomes after 3 steps, against the transition matrix cubed."""
    row = torch.tensor(row, dtype=torch.float64)
    W, a, b = (t * 1.5 for t in make.rbm_weights(len(row), 2, dtype=torch.float64))
    rated = row >= 0
    vs, hs = (torch.tensor(list(itertools.product([0.0, 1.0], repeat=n))).double() for n in (3, 2))

    def chances(p, states):
        return (p[:, None] * states + (1 - p[:, None]) * (1 - states)).prod(2)

    up = chances((vs @ W[:, rated].T + missing_as * W[:, ~rated].sum(1) + a).sigmoid(), hs)
    down = chances((hs @ W + b)[:, rated].sigmoid(), vs)
    number = torch.tensor([4.0, 2.0, 1.0]).double()
    law = torch.linalg.matrix_power(up @ down, 3)[int(row[rated] @ number)]
    given = [t.to(target, torch.float32) for t in (row.expand(200_000, -1), W, a, b)]
    vk = gibbs(*given, 3, missing_as=missing_as).vk.cpu().double()
    counts = (vk[:, rated] @ number).long().bincount(minlength=8)
    assert ((counts - 200_000 * law) ** 2 / (200_000 * law)).sum() < 30  # χ²(7) at p = 1e-4


@both
def test_the_marker_feeds_the_hidden_units_or_not(target, module):
    v, W, zero = (torch.tensor([[value]], device=target) for value in (-1.0, 2.0, 0.0))
    assert module.gibbs(v, W, zero, zero).ph0.item() == pytest.approx(0.119203, abs=1e-6)
    assert module.gibbs(v, W, zero, zero, missing_as=0).ph0.item() == 0.5


@both
@pytest.mark.parametrize("rows", [0, 1, 9])
def test_nothing_rated(target, module, rows):
    v0 = torch.full((rows, 30), -1.0, device=target)
    weights = make.rbm_weights(30, 4, device=target)
    vk, ph0, phk = module.gibbs(v0, *weights, 3)
    assert torch.equal(vk, v0)
    assert torch.equal(ph0, phk)
    assert torch.equal(module.gibbs(Ratings.from_dense(v0), *weights, 3).vk.to_dense(), v0)


@both
def test_rows_and_calls_are_independent_and_seeds_repeat(target, module):
    v0 = torch.ones(2, 300, device=target)
    weights = make.rbm_weights(300, 10, device=target)
    first, second = module.gibbs(v0, *weights).vk, module.gibbs(v0, *weights).vk
    assert (first[0] != first[1]).sum() > 60
    assert (first != second).sum() > 120

    def draws():
        torch.manual_seed(5)
        own = torch.Generator(target).manual_seed(9)
        return torch.stack([module.gibbs(v0, *weights, generator=g).vk for g in (own, None)])

    assert torch.equal(draws(), draws())


@pytest.mark.parametrize(
    ("rows", "visible", "hidden", "share"),
    [
        (300, 400, 5, 0.04),
        (300, 400, 40, 0.1),
        (200, 90, 3, 0.7),
        (1, 1300, 150, 1),
        (7, 1300, 150, 0.8),
        (40, 300, 600, 1),
    ],
)
def test_threads_do_not_change_a_chain(target, threads, rows, visible, hidden, share):
    v0 = make.ratings(rows, visible, share, device=target)
    weights = make.rbm_weights(visible, hidden, device=target)

    def chain(count):
        threads(count)
        generator = torch.Generator(target).manual_seed(1)
        vk, ph0, phk = gibbs(v0, *weights, 3, generator=generator)
        return vk, ph0, phk, *sample_v(ph0, weights[0], weights[2], generator=generator)

    alone = chain(1)
    assert all(all(map(torch.equal, chain(count), alone)) for count in (2, 5))


def test_shards_draw_what_the_whole_would(target):
    v0 = make.ratings(20, 100, 0.2, device=target)
    weights = make.rbm_weights(100, 10, device=target)

    def draw(rows):
        generator = torch.Generator(target).manual_seed(1)
        return gibbs(v0[rows], *weights, 3, generator=generator, row_ids=rows).vk

    rows = torch.arange(20, device=target)
    assert torch.equal(torch.cat([draw(rows[:7]), draw(rows[7:])]), draw(rows))


@both
@pytest.mark.parametrize("share", [0.1, 1])
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_a_nan_weight_is_never_silent(target, module, share, missing_as):
    v0 = make.ratings(12, 80, share, device=target)
    W, a, b = make.rbm_weights(80, 20, device=target)
    W[3, 5] = torch.nan
    vk, ph0, phk = module.gibbs(v0, W, a, b, 2, missing_as=missing_as)
    assert ph0[:, 3].isnan().all()
    assert phk[:, 3].isnan().all()
    assert vk[v0 >= 0].isnan().all()
    assert all(t[:, 5].isnan().all() for t in module.sample_v(torch.zeros_like(ph0), W, b))


@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
def test_a_nan_weight_reaches_the_end_of_a_long_sparse_chain(target, missing_as):
    v0 = torch.full((3, 2000), -1.0, device=target)
    v0[:, :40] = 1
    W, a, b = make.rbm_weights(2000, 50, device=target)
    W[7, 5] = torch.nan
    vk, _, phk = gibbs(Ratings.from_dense(v0), W, a, b, 6, missing_as=missing_as)
    assert vk.values.isnan().all()
    assert phk.isnan().all()


@both
@pytest.mark.parametrize("share", [0.1, 1])
def test_star_ratings(target, module, share):
    v0 = make.ratings(12, 80, share, device=target)
    v0[7, 33] = 4
    weights = make.rbm_weights(80, 20, device=target)
    if target == "cpu":
        with pytest.raises(ValueError, match=r"holds 4.*binarise"):
            module.gibbs(v0, *weights)
    else:
        assert module.gibbs(v0, *weights).ph0.isnan().all(1).nonzero().tolist() == [[7]]


@both
def test_bad_arguments(module):
    v0, (W, a, b) = make.ratings(4, 6, 0.5), make.rbm_weights(6, 3)
    with pytest.raises(TypeError, match="Ratings"):
        module.gibbs(v0.to_sparse(), W, a, b)
    for arguments, message in [
        ((v0[:, :5], W, a, b), r"v has shape \(4, 5\).* 6 visible"),
        ((Ratings.from_dense(v0[:, :5]), W, a, b), r"v has shape \(4, 5\).* 6 visible"),
        ((v0.long(), W, a, b), "v has dtype int64.*float32"),
        ((v0, W, b, b), r"a has shape \(1, 6\).*\(1, 3\)"),
        ((v0, W, a, b.double()), "b has dtype float64"),
        ((v0, W, a, b, 0), "k is 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            module.gibbs(*arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_and_leading_axes(device, dtype):
    v0 = make.ratings(12, 30, 0.3, device=device, dtype=dtype)
    weights = make.rbm_weights(30, 7, device=device, dtype=dtype)
    torch.manual_seed(1)
    got = gibbs(v0.view(3, 4, 30), *weights, 2)
    torch.manual_seed(1)
    want = gibbs(v0.float(), *(t.float() for t in weights), 2)
    assert all(torch.equal(g.flatten(0, 1), w.to(dtype)) for g, w in zip(got, want, strict=True))
