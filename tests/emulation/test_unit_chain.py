"""The chain for every kind of unit, sample by sample."""

import pytest
import torch
from emulation import calls
from support import oracle, rbms

from shallow_ext import Ratings
from shallow_ext.chain import checked_chain
from shallow_ext.reference.rbm import draws_of

kinds = pytest.mark.parametrize("kind", rbms.KINDS)


def check(gpu, rbm, v0, steps, compressed=False, **options):
    ratings = Ratings.from_dense(v0, rbm.visible)
    batch, clamp = calls.dense(v0), options.get("clamp")
    if compressed:
        batch = len(v0), ratings.nnz, ratings.values, ratings.offsets + 5, ratings.items
        clamp = clamp if clamp is None else clamp[ratings.users(), ratings.items]
    vk, ph0, phk, _ = calls.unit_chain(gpu, rbm, batch, steps, clamp, options.get("beta"))
    vk = ratings.with_values(vk).to_dense(rbm.visible) if compressed else vk
    given = v0, rbm.W, rbm.a, rbm.b, steps, calls.KEY, rbm.missing_as
    want = oracle.gibbs(*given, log_sigma=rbm.log_sigma, **options)
    oracle.assert_chain((vk, ph0, phk), *want, rbm.visible == "gaussian")


@kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("compressed", [False, True])
def test_clamped_and_tempered(gpu, kind, dtype, compressed):
    gpu.settings.misaligned = True
    rbm = rbms.model(kind, 45, 35, dtype=dtype)
    v0 = rbms.batch(rbm, 4, 0.8)
    v0[2] = rbm.units().mark
    options = {"clamp": torch.rand(4, 45) < 0.3, "beta": 0.2 + torch.rand(4, dtype=dtype)}
    check(gpu, rbm, v0, 2, compressed, **options)


@kinds
@pytest.mark.parametrize(("nv", "nh", "steps"), [(1, 1, 1), (300, 3, 2), (3, 270, 2), (9, 7, 67)])
def test_sizes_and_long_chains(gpu, kind, nv, nh, steps):
    rbm = rbms.model(kind, nv, nh, dtype=torch.float64)
    check(gpu, rbm, rbms.batch(rbm, 2, 0.95), steps)


@kinds
@pytest.mark.parametrize("steps", [0, 1, 3])
def test_from_given_hidden_units_with_a_bias_for_each_row(quick_gpu, kind, steps):
    rbm = rbms.model(kind, 9, 5, dtype=torch.float64)
    v0, a = rbms.batch(rbm, 3), torch.randn(3, 5).double()
    h = torch.rand(3, 5).double() if steps else None
    vk, _, phk, hk = calls.unit_chain(quick_gpu, rbm, calls.dense(v0), steps, h=h, a=a)

    def source(step, layer):
        return oracle.uniforms(
            calls.KEY, torch.ones_like(a if layer == "hidden" else v0).bool(), step, layer
        )

    chain = checked_chain(rbm.units(), v0, rbm.W, a, rbm.b, None, 1)._replace(k=steps, h=h)
    want = draws_of(chain, source)
    torch.testing.assert_close((vk, phk, hk), (want.vk, want.phk, want.hk), atol=1e-5, rtol=0)


@kinds
def test_wrong_items_and_offsets_stay_inside_the_arrays(quick_gpu, kind):
    rbm, items = rbms.model(kind, 4, 3), torch.tensor([0, 9, -1, 2, 3, 1], dtype=torch.int32)
    batch = 2, 6, torch.ones(6), torch.tensor([0, 3, 6]), items
    phk = calls.unit_chain(quick_gpu, rbm, batch, 2)[2]
    assert phk.isnan().all(1).tolist() == [True, False]
    calls.unit_chain(quick_gpu, rbm, (*batch[:3], torch.tensor([0, 2**40, -7]), items), 2)
