"""Stacks of torch.func's transforms, by value, since a wrong one gives a silent zero."""

import itertools
import sys

import pytest
import torch
from support import forms, make
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.utils.checkpoint import checkpoint

from shallow_ext import RBFNet, functional, reference


def cosines(inputs):
    return tuple(map(torch.cos, inputs))


def joined(found):
    return found.flatten() if torch.is_tensor(found) else torch.cat([*map(joined, found)])


def mapped(f, places):
    def transformed(*inputs):
        dims = tuple(-1 if n in places else None for n in range(len(inputs)))
        given = [
            t if d is None else torch.stack([t, 1.1 * t], -1)
            for t, d in zip(inputs, dims, strict=True)
        ]
        return func.vmap(f, dims)(*given)

    return transformed


def pushed(f, places):
    def transformed(*inputs):
        def of_some(*some):
            return f(*(dict(enumerate(inputs)) | dict(zip(places, some, strict=True))).values())

        some = tuple(inputs[n] for n in places)
        return func.jvp(of_some, some, cosines(some))[1]

    return transformed


def pulled(f, places):
    gradients = func.grad(lambda *inputs: f(*inputs).sin().sum(), places)
    return lambda *inputs: joined(gradients(*inputs))


# Each maps a function of some tensors to another, by x alone or by the others too.
TRANSFORMS = {"vmap": mapped, "jvp": pushed, "grad": pulled}
STEPS = [(name, of_all) for name in TRANSFORMS for of_all in (False, True)]


def stacks(depth):
    found = itertools.product(STEPS, repeat=depth)
    return [pytest.param(s, id=" of ".join(name + "*" * all_ for name, all_ in s)) for s in found]


def through(stack, f, inputs):
    for name, of_all in reversed(stack):
        f = TRANSFORMS[name](f, tuple(range(len(inputs) if of_all else 1)))
    return f(*inputs)


def check(job, function):
    got, want = (job(lambda *given, m=m: function(m, *given)) for m in (functional, reference))
    assert joined(want).norm() > 0
    torch.testing.assert_close(got, want, atol=1e-9, rtol=1e-9)


def check_plain(name, job, device):
    inputs = make.rbf_inputs(3, 4, 2, 2, device=device, dtype=torch.float64)
    inputs = inputs[: {"rbf": 3, "rbf_linear": 5}.get(name, 2)]
    check(lambda f: job(f, inputs), lambda module, *given: getattr(module, name)(*given))


def check_form(result, widths, items, job, device):
    tensors = forms.problem(result, widths, (3, 4, 2, 2), items, device=device, dtype=torch.float64)
    check(
        lambda f: job(f, [*tensors.values()]),
        lambda module, *given: forms.call(module, result, dict(zip(tensors, given, strict=True))),
    )


functions = pytest.mark.parametrize("name", ["rbf", "rbf_linear", "squared_distances"])


@functions
@pytest.mark.parametrize("stack", stacks(1) + stacks(2))
def test_stacks_of_one_and_two(device, name, stack):
    check_plain(name, lambda f, inputs: through(stack, f, inputs), device)


@pytest.mark.parametrize("stack", stacks(3))
def test_stacks_of_three(device, stack):
    check_plain("rbf_linear", lambda f, inputs: through(stack, f, inputs), device)


@pytest.mark.parametrize("stack", stacks(1) + stacks(2)[::5])
@pytest.mark.parametrize(("widths", "items"), [("center", (2,)), ("feature", ()), ("full", ())])
@pytest.mark.parametrize("result", forms.RESULTS)
def test_every_form(device, result, widths, items, stack):
    check_form(result, widths, items, lambda f, inputs: through(stack, f, inputs), device)


def of_x(transform):
    return lambda f, inputs: transform(lambda x: f(x, *inputs[1:]))(inputs[0])


def trained(job):
    def with_backward(f, inputs):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(job(f, leaves).square().sum(), leaves[:2])

    return with_backward


def dual(f, inputs):
    with forward_ad.dual_level():
        out = f(*map(forward_ad.make_dual, inputs, cosines(inputs)))
        return forward_ad.unpack_dual(out).tangent


def checkpointed_dual(f, inputs):
    leaf = inputs[1].clone().requires_grad_()
    with forward_ad.dual_level():
        x = forward_ad.make_dual(inputs[0], inputs[0].cos())
        out = checkpoint(f, x, leaf, *inputs[2:], use_reentrant=False)
        return torch.autograd.grad(out.sin().sum(), leaf)


def pulled_later(f, inputs):
    out, pull = func.vjp(f, *inputs)
    return pull(out.cos())


JOBS = {
    "jacrev": lambda f, inputs: func.jacrev(f, (0, 1))(*inputs),
    "jacfwd": lambda f, inputs: func.jacfwd(f, (0, 1))(*inputs),
    "jacrev in chunks": of_x(lambda f: func.jacrev(f, chunk_size=2)),
    "jacfwd of jacfwd": of_x(lambda f: func.jacfwd(func.jacfwd(f))),
    "jacrev of jacfwd": of_x(lambda f: func.jacrev(func.jacfwd(f))),
    "hessians of rows": of_x(lambda f: func.vmap(func.hessian(f))),
    "a loss on them": trained(of_x(lambda f: func.vmap(func.hessian(lambda x: f(x).sin())))),
    "a loss on a dual": trained(dual),
    "vjp": pulled_later,
    "linearize": lambda f, inputs: func.linearize(f, *inputs)[1](*cosines(inputs)),
    "functionalize": of_x(lambda f: func.vmap(func.functionalize(f))),
    "no grad": of_x(lambda f: torch.no_grad()(func.jacfwd(func.jacrev(f)))),
    "inference mode": of_x(lambda f: torch.inference_mode()(func.vmap(f))),
    "jacfwd in inference mode": of_x(lambda f: torch.inference_mode()(func.jacfwd(f))),
    "a tangent of another dtype": of_x(lambda f: lambda x: func.jvp(f, (x,), (x.float(),))[1]),
    "a checkpointed dual": checkpointed_dual,
    "vectorized jacobian": lambda f, inputs: jacobian(
        f, (*inputs,), False, False, True, "forward-mode"
    ),
    "vectorized hessian": lambda f, inputs: hessian(
        lambda *given: f(*given).sin().sum(), (*inputs,), False, False, True, "forward-mode"
    )[0],
}


@pytest.fixture(params=JOBS)
def job(request):
    try:
        JOBS[request.param](lambda x, y: (x * y).sin(), [torch.rand(2).double() for _ in "xy"])
    except RuntimeError:
        if request.param not in ("jacfwd in inference mode", "a checkpointed dual"):
            raise
        pytest.skip("this torch cannot do that with its own functions")
    return request.param


@functions
def test_the_helpers(device, name, job):
    check_plain(name, JOBS[job], device)


@pytest.mark.parametrize("result", ["values", "normalized layer", "logsumexp"])
def test_the_helpers_where_higher_derivatives_have_no_kernel(device, result, job):
    check_form(result, "feature", (), JOBS[job], device)


def test_the_result_may_be_edited(device):
    x, *rest = make.rbf_inputs(3, 4, 2, device=device)
    got = func.grad(lambda x: functional.rbf(x, *rest).mul_(2).sin().sum())(x)
    torch.testing.assert_close(
        got, func.grad(lambda x: (2 * reference.rbf(x, *rest)).sin().sum())(x)
    )


def test_the_common_stacks_never_run_the_reference(device, monkeypatch):
    monkeypatch.delattr(sys.modules["shallow_ext.reference.rbf"], "radial")
    net, x = RBFNet(2, 5, 1, device=device), torch.rand(6, 2, device=device)
    weights = dict(net.named_parameters())

    def laplacian(weights, row):
        return func.hessian(lambda at: func.functional_call(net, weights, at)[0])(row).trace()

    together = func.grad(lambda given: func.vmap(laplacian, (None, 0))(given, x).sum())(weights)
    each = func.vmap(func.grad(laplacian), (None, 0))(weights, x)
    torch.testing.assert_close(together, {name: t.sum(0) for name, t in each.items()})
    assert together["rbf.centers"].norm() > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bits(device, dtype):
    inputs = make.rbf_inputs(3, 4, 2, 2, device=device, dtype=dtype)
    got, want = (
        func.jacrev(functional.rbf_linear)(*given)
        for given in (inputs, [t.float() for t in inputs])
    )
    torch.testing.assert_close(got, want.to(dtype))


@functions
def test_no_rows(device, name):
    def job(f, inputs):
        found = func.vmap(func.grad(lambda c: f(inputs[0][:0], c, *inputs[2:]).sum()))(
            inputs[1][None]
        )
        return found + 1

    check_plain(name, job, device)
