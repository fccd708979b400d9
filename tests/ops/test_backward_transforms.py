"""A graph that the kernels built, with vmap or forward-mode AD around its backward pass alone."""

from functools import partial

import pytest
import torch
from support import make
from torch import func
from torch.autograd import forward_ad, grad
from torch.autograd.functional import hessian, hvp, jacobian, jvp
from torch.utils.checkpoint import checkpoint

from shallow_ext import functional, reference
from shallow_ext._ops import directional, distances


def gradients_of(tensor, leaves):
    return grad(tensor.square().sum(), leaves, materialize_grads=True)


def slopes_of(f, leaves):
    return grad(f(*leaves).sin().sum(), leaves[0], create_graph=True)[0]


def curvatures_of(f, leaves):
    return grad(slopes_of(f, leaves).sin().sum(), leaves[0], create_graph=True)[0]


def center_curvatures_of(f, leaves):
    """Its gradient moves the centres twice, which no kernel does."""
    found = f(*leaves)
    for _ in range(2):
        found = grad(found.sin().sum(), leaves[1], create_graph=True)[0]
    return found


def values_of(f, leaves):
    return f(*leaves)


def directions(like):
    return torch.linspace(-1, 2, 3 * like.numel()).to(like).view(3, *like.shape)


def batched(out, leaves, graph):
    found = grad(
        out, leaves, directions(out), create_graph=graph, is_grads_batched=True, allow_unused=True
    )
    return torch.cat([one.flatten(1) for one in found[:2]], 1)


def mapped(out, leaves, graph):
    return func.vmap(lambda v: grad(out, leaves[1], v, True, graph)[0])(directions(out))


def dual(out, leaves, graph):
    with forward_ad.dual_level():
        found = grad(out, leaves[1], forward_ad.make_dual(*directions(out)[:2]), True, graph)[0]
        return forward_ad.unpack_dual(found).tangent


def check(name, job, device, sizes=(5, 4, 2, 3)):
    inputs = make.rbf_inputs(*sizes, device=device, dtype=torch.float64)
    inputs = inputs[: {"rbf": 3, "rbf_linear": 5}.get(name, 2)]
    got, want = (
        job(getattr(module, name), [tensor.clone().requires_grad_() for tensor in inputs])
        for module in (functional, reference)
    )
    assert got is not None
    torch.testing.assert_close(got, want, rtol=1e-9, atol=1e-9)


functions = pytest.mark.parametrize("name", ["rbf", "rbf_linear", "squared_distances"])


@pytest.fixture(params=["with the kernel", "as on a GPU"])
def _either_way(request, monkeypatch):
    if request.param == "as on a GPU":
        monkeypatch.setattr(directional, "has_kernel", lambda _, tensors: len(tensors) == 6)
        monkeypatch.setattr(distances, "_products", distances._expanded_products)
        monkeypatch.setattr(distances, "_PAIRS_AT_ONCE", 2**14)


@functions
@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("transform", [batched, mapped, dual])
@pytest.mark.parametrize("output", [values_of, slopes_of, curvatures_of, center_curvatures_of])
def test_the_result_and_its_graph_are_right(device, name, output, transform, graph):
    def job(f, leaves):
        found = transform(output(f, leaves), leaves, graph)
        return (found, gradients_of(found, leaves)) if graph else found

    check(name, job, device)


def vectorized_jacobian(f, leaves):
    found = jacobian(lambda x: f(x, *leaves[1:]), leaves[0], create_graph=True, vectorize=True)
    return gradients_of(found + leaves[1].sum(), leaves)


def vectorized_hessian(f, leaves):
    found = hessian(lambda x: f(x, *leaves[1:]).sin().sum(), leaves[0], True, vectorize=True)
    return gradients_of(found + leaves[1].sum(), leaves)


def hessian_product(f, leaves):
    return hvp(lambda *given: f(*given).sin().sum(), (*leaves,), (*map(torch.cos, leaves),))[1]


def jacobian_product(f, leaves):
    return gradients_of(
        jvp(f, (*leaves,), (*map(torch.cos, leaves),), create_graph=True)[1], leaves
    )


def checkpointed(f, leaves):
    slopes = slopes_of(lambda *given: checkpoint(f, *given, use_reentrant=False), leaves)
    return gradients_of(slopes, leaves)


@functions
@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize(
    "job",
    [vectorized_jacobian, vectorized_hessian, hessian_product, jacobian_product, checkpointed],
)
def test_autograds_own_helpers(device, name, job):
    check(name, job, device)


@pytest.mark.usefixtures("_either_way")
def test_second_derivatives_of_many_pairs(device):
    def job(f, leaves):
        return batched(slopes_of(f, leaves), leaves, False), hessian_product(f, leaves)

    check("squared_distances", job, device, (300, 250, 2))


@functions
@pytest.mark.parametrize("output", [values_of, slopes_of])
def test_torch_func_around_the_backward_pass_alone(device, name, output):
    """torch.func cannot see into the reference's backward pass, so autograd gives the answer."""

    def job(f, leaves):
        out = output(f, leaves)
        at, along = directions(out)[:2]
        if f.__module__.startswith("shallow_ext.reference"):
            return grad(out, leaves[0], along)[0]
        return func.jvp(lambda v: grad(out, leaves[0], v)[0], (at,), (along,))[1]

    check(name, job, device)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("job", [vectorized_jacobian, vectorized_hessian, hessian_product])
def test_a_callable_kernel(device, job):
    check("rbf", lambda f, leaves: job(partial(f, kernel=torch.log1p), leaves), device)
