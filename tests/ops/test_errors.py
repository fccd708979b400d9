"""The types of errors, and what they name."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import make

from shallow_ext import RBF, RBM, Ratings, RBFNet, functional, reference
from shallow_ext._core.errors import with_typed_errors


@pytest.mark.parametrize("given", [RuntimeError, ValueError])
@pytest.mark.parametrize(
    ("message", "kind", "start"),
    [
        ("invalid argument: x has shape", ValueError, "x has shape"),
        ("CUDA out of memory. Tried", torch.OutOfMemoryError, "CUDA out of memory."),
        ("std::bad_alloc", MemoryError, "std::bad_alloc"),
        ("CUDA error: launch failed", None, "CUDA error"),
    ],
)
def test_whatever_torch_makes_of_an_exception(given, message, kind, start):
    def operator():
        raise given(message)

    with pytest.raises(kind or given, match=f"^{start}"):
        with_typed_errors(operator)()


def test_an_allocation_that_fails(device):
    x, one = torch.ones(1, 1, device=device), torch.ones(1, device=device)
    with pytest.raises(torch.OutOfMemoryError, match=f"^{device.upper()} out of memory."):
        functional.rbf(x.expand(2**50, 1), x, one)
    with pytest.raises(torch.OutOfMemoryError):  # in the copy of a strided input
        functional.rbf(x, x.expand(2**50, 1), one.expand(2**50))


@pytest.mark.parametrize("module", [functional, reference])
def test_an_array_is_named(module):
    net = dict(
        zip(["x", "centers", "sigmas", "weight", "bias"], make.rbf_inputs(4, 3, 2, 1), strict=True)
    )
    rbm = dict(zip("Wab", make.rbm_weights(5, 2), strict=True))
    rbm |= {"U": rbm["W"], "v": torch.ones(4, 5), "h": torch.ones(4, 2), "row_ids": torch.arange(4)}
    given = net | rbm | {"v0": rbm["v"]}
    for function, names in [
        (module.squared_distances, "x centers"),
        (module.rbf, "x centers sigmas"),
        (module.rbf_linear, "x centers sigmas weight bias"),
        (module.gibbs, "v0 W a b U row_ids"),
        (module.sample_h, "v W a U row_ids"),
        (module.sample_v, "h W b row_ids"),
    ]:
        arguments = {name: given[name] for name in names.split()}
        for name, tensor in arguments.items():
            with pytest.raises(TypeError, match=f"^{name} has type ndarray"):
                function(**arguments | {name: tensor.numpy()})


def test_an_array_given_to_a_layer_is_named():
    rbm, v = RBM(5, 2), torch.ones(4, 5)
    methods = "forward sample_h sample_v gibbs free_energy pseudo_log_likelihood log_likelihood"
    for call in [
        RBF(5, 2),
        RBFNet(5, 2, 1),
        *(getattr(rbm, name) for name in methods.split()),
        rbm.log_partition,
        lambda array: rbm.predict(array, [0], [0]),
        lambda array: rbm.train(array, *rbm.gibbs(v)),
        lambda array: rbm.train(v, v, array, array),
        Ratings.from_dense(v).with_values,
    ]:
        with pytest.raises(TypeError, match=r"^(x|v|v0|h|ph0|values) has type ndarray"):
            call(v.numpy())


def test_masks_of_ratings():
    ratings = Ratings.from_dense(make.ratings(9, 5, 0.7))
    keep = torch.rand(ratings.nnz) < 0.5
    assert ratings.where(keep.numpy()).same_entries(ratings.where(keep))
    for wrong in (keep.long(), keep.byte(), keep.float(), keep.long().tolist()):
        with pytest.raises(TypeError, match="keep has dtype"):
            ratings.where(wrong)
    with pytest.raises(ValueError, match="keep has 3 entries"):
        ratings.where(keep[:3])
    with pytest.raises(TypeError, match="rows has dtype uint8"):
        ratings[torch.ones(9, dtype=torch.uint8)]


def test_masked_arrays():
    masked = np.ma.array([[1, 0], [1, 1]], mask=[[0, 0], [1, 0]], dtype=np.uint8)
    assert Ratings.from_dense(masked).to_dense().tolist() == [[1, 0], [-1, 1]]
    with pytest.raises(ValueError, match="data has masked entries"):
        RBF(2, 1).init_from(masked)


WITHOUT_PRIVATE_NAMES = """
import torch
from torch.autograd import forward_ad
hidden = [
    (torch._C, "_are_functorch_transforms_active"), (torch._C, "_will_engine_execute_node"),
    (torch._C._functorch, "is_legacy_batchedtensor"),
    (forward_ad, "_current_level"), (torch.jit, "is_tracing"),
]
kept = [getattr(*place) for place in hidden]
for place in hidden:
    delattr(*place)
from shallow_ext import functional, reference
for place, value in zip(hidden, kept):  # torch itself needs them
    setattr(*place, value)

x, c, s = torch.rand(4, 2), torch.rand(3, 2), torch.ones(3)
def results(module):
    f = lambda x: module.rbf(x, c, s).square().sum()
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))).tangent
    hessians = [torch.autograd.functional.hessian(f, x, vectorize=v) for v in (False, True)]
    return f(x), tangent, hessians, torch.func.hessian(f)(x)
torch.testing.assert_close(results(functional), results(reference))
assert "shallow_ext_rbf" in type(functional.rbf(x.requires_grad_(), c, s).grad_fn).__name__
"""


def test_private_names_of_torch_may_go_missing():
    done = subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
