"""Every path through the sampling kernels. With two multiprocessors, eight rows may be tiled."""

import pytest
import torch
from emulation import calls
from emulation.rbm_checks import check_chain, model, ratings, run_chain
from support import oracle

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float", "double"])
LAYOUTS = pytest.mark.parametrize("layout", [calls.dense, calls.compressed])
FORMS = pytest.mark.parametrize(
    ("layout", "rows"),
    [(calls.compressed, 6), (calls.dense, 6), (calls.dense, 9)],
    ids=["compressed", "dense", "tiled"],
)


@DTYPES
@LAYOUTS
@pytest.mark.parametrize("missing_as", [-1.0, 0.0])
@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 151, 100), (7, 33, 129), (21, 300, 7)], ids=str)
def test_row_chain(gpu, shape, missing_as, layout, dtype):
    rows, visible, hidden = shape
    v0 = ratings(rows, visible, 0.05 if rows > 7 else 0.7, dtype)
    check_chain(gpu, v0, layout, *model(visible, hidden, dtype)[:3], missing_as=missing_as)
    assert gpu.worked("row_chain")
    assert not gpu.worked("hidden_layer")


@LAYOUTS
def test_rows_beyond_shared_memory_among_light_ones(gpu, layout):
    shares = torch.tensor([[0.01], [1], [0], [0.3], [0.02], [0.5]])
    check_chain(gpu, ratings(6, 2051, shares), layout, *model(2051, 5)[:3])


@pytest.mark.parametrize(
    ("hidden", "dtype"),
    [(300, torch.float32), (1027, torch.float32), (2051, torch.float64)],
    ids=str,
)
def test_hidden_layers_beyond_shared_memory(gpu, hidden, dtype):
    gpu.settings.multiprocessors = 1
    check_chain(gpu, ratings(6, 9, 0.6, dtype), calls.compressed, *model(9, hidden, dtype)[:3])


@DTYPES
@pytest.mark.parametrize("missing_as", [-1.0, 0.0, -0.3, None])
@pytest.mark.parametrize("shape", [(8, 1, 1), (131, 67, 18), (9, 21, 65)], ids=str)
def test_tiled_chain(gpu, shape, missing_as, dtype):
    rows, visible, hidden = shape
    v0 = ratings(rows, visible, 0.8, dtype)
    check_chain(gpu, v0, calls.dense, *model(visible, hidden, dtype)[:3], missing_as=missing_as)
    assert gpu.worked("hidden_layer")
    assert not gpu.worked("row_chain")


def test_tiled_chain_without_tensor_cores(gpu):
    gpu.settings.tensor_cores = False
    check_chain(gpu, ratings(70, 67, 0.8), calls.dense, *model(67, 18)[:3])
    assert gpu.worked("hidden_layer")


def test_tiled_chain_numbers_the_entries_of_long_rows(gpu):
    check_chain(gpu, ratings(8, 2051, 0.8), calls.dense, *model(2051, 3)[:3], steps=1)
    assert gpu.worked("hidden_layer")


@pytest.mark.parametrize("rows", [3, 9])
def test_unmasked_values_are_used_as_they_are(gpu, rows):
    check_chain(gpu, 3 * torch.randn(rows, 21), calls.dense, *model(21, 6)[:3], missing_as=None)


@LAYOUTS
def test_conditional_model(gpu, layout):
    *parameters, U = model(70, 13)
    check_chain(gpu, ratings(9, 70, 0.5), layout, *parameters, missing_as=0.0, U=U)


@FORMS
def test_probabilities_markers_and_row_ids(quick_gpu, layout, rows):
    v0 = (2 * torch.rand(rows, 40) - 0.7).clamp_max(1)
    row_ids = torch.randint(2**40, (rows,))
    check_chain(quick_gpu, v0, layout, *model(40, 12)[:3], steps=5, row_ids=row_ids)


@FORMS
def test_odd_storage_offsets(quick_gpu, layout, rows):
    quick_gpu.settings.misaligned = True
    check_chain(quick_gpu, ratings(rows, 40, 0.6), layout, *model(40, 12)[:3])


def assert_draws(probabilities, sample, want, layer):
    oracle.assert_values(probabilities, want)
    uniforms = oracle.uniforms(calls.KEY, torch.ones_like(want, dtype=torch.bool), 0, layer)
    assert torch.equal(sample, (uniforms < probabilities).to(sample))


@FORMS
def test_hidden_draw(gpu, layout, rows):
    W, a, b, _ = model(45, 18)
    v = ratings(rows, 45, 0.6)
    want = (v.double() @ W.double().T + a).sigmoid()
    assert_draws(*calls.chain(gpu, layout(v), W, a, b, 0), want, "hidden")


@DTYPES
@pytest.mark.parametrize("shape", [(1, 1, 1), (129, 70, 19)], ids=str)
def test_visible_draw(gpu, shape, dtype):
    rows, visible, hidden = shape
    W, _, b, _ = model(visible, hidden, dtype)
    h = torch.randn(rows, hidden, dtype=dtype)
    want = (h.double() @ W.double() + b).sigmoid()
    assert_draws(*calls.draw_visible(gpu, h, W, b), want, "visible")


@LAYOUTS
@pytest.mark.parametrize(("missing_as", "want"), [(-1.0, 0.119203), (0.0, 0.5)])
def test_the_marker_feeds_the_hidden_units(quick_gpu, layout, missing_as, want):
    zero = torch.zeros(1, 1)
    ph0, _ = calls.chain(quick_gpu, layout(zero - 1), zero + 2, zero, zero, 0, missing_as)
    oracle.assert_values(ph0, zero + want)


@FORMS
def test_nothing_rated(quick_gpu, layout, rows):
    check_chain(quick_gpu, ratings(rows, 20, 0), layout, *model(20, 6)[:3])


@FORMS
def test_equal_rows_and_new_keys_draw_afresh(quick_gpu, layout, rows):
    arguments = torch.ones(rows, 200), layout, *model(200, 6)[:3], 1
    first, second = (run_chain(quick_gpu, *arguments, key=key)[0] for key in (1, 2))
    assert len(torch.cat([first, second]).unique(dim=0)) == 2 * rows
    assert first.isfinite().all()


@FORMS
def test_a_nan_weight_shows(quick_gpu, layout, rows):
    W, a, b, _ = model(20, 6)
    W[2, 3] = torch.nan
    vk, ph0, phk = run_chain(quick_gpu, torch.zeros(rows, 20), layout, W, a, b, 1, 0.0)
    assert ph0[:, 2].isnan().all()
    assert vk.isnan().all()
    assert phk.isnan().all()


@FORMS
def test_star_ratings_turn_their_row_into_nan(quick_gpu, layout, rows):
    v0 = ratings(rows, 20, 0.8)
    v0[0, 7] = 4
    W, a, b, _ = model(20, 6)
    vk, ph0, phk = got = run_chain(quick_gpu, v0, layout, W, a, b, 2)
    assert torch.equal(vk[0].isnan(), v0[0] >= 0)
    assert torch.cat([ph0[0], phk[0]]).isnan().all()
    want = oracle.gibbs(v0[1:], W, a, b, 2, calls.KEY, row_ids=torch.arange(1, rows))
    oracle.assert_chain([tensor[1:] for tensor in got], *want)


@pytest.mark.parametrize("item", [-1, 20, 2**31 - 1])
def test_an_item_out_of_range_turns_its_row_into_nan(quick_gpu, item):
    batch = calls.compressed(torch.ones(2, 20))
    batch[4][3] = item
    _, ph0, _ = calls.chain(quick_gpu, batch, *model(20, 6)[:3], 1)
    assert ph0[0].isnan().all()
    assert ph0[1].isfinite().all()


@pytest.mark.parametrize(
    "offsets", [[0, 90, 10], [7, -(2**63), 2**63 - 1], [2**63 - 1, 0, -9]], ids=str
)
def test_wrong_offsets_stay_inside_the_arrays(quick_gpu, offsets):
    rows, entries, values, _, items = calls.compressed(torch.ones(2, 20))
    batch = rows, entries, values, torch.tensor(offsets), items
    _, ph0, _ = calls.chain(quick_gpu, batch, *model(20, 6)[:3], 1)
    assert ph0.isfinite().all()


@pytest.mark.parametrize("huge", [1e9, 1e30])
def test_tiled_chain_keeps_small_weights_beside_huge_ones(gpu, huge):
    W, a, b, _ = model(70, 40)
    v0 = ratings(70, 70, 1.0)
    v0[:, 5], b[0, 5], a[0, 33] = 0, -1e3, -1e3  # these two units stay off
    W[:, 5] = W[33] = -huge
    W[33, 5] = 0
    check_chain(gpu, v0, calls.dense, W, a, b)
    assert gpu.worked("hidden_layer")
