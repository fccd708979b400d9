"""Runs an RBF operator in the emulation, forward and backward, against the float64 reference."""

import torch
from emulation import calls
from support import oracle

from shallow_ext._ops.unfused import reference_kernel


def points(rows, centers, features, dtype=torch.float32):
    """x, centres and widths of either sign, such that most values are far from 0 and from 1."""
    signs = torch.randint(2, (centers,)) * 2 - 1
    sigmas = (torch.rand(centers) + 1) * features**0.5 * signs
    return (
        torch.randn(rows, features).to(dtype),
        torch.randn(centers, features).to(dtype),
        sigmas.to(dtype),
    )


def assert_gradients(got, want, wanted=15):
    for bit, (gradient, expected) in enumerate(zip(got, want, strict=False)):
        if wanted >> bit & 1:
            oracle.assert_gradient(gradient, expected)


def check_rbf(gpu, inputs, kernel="gaussian", grad=None, distances=None, wanted=7):
    x, centers, sigmas = inputs
    if grad is None:
        grad = torch.randn(len(x), len(centers), dtype=x.dtype)
    if kernel == "squared_distance":
        values, gradients = oracle.expected("squared_distances", (x, centers), grad)
        sigmas = None
    else:
        values, gradients = oracle.expected("rbf", inputs, grad, kernel=reference_kernel(kernel))
    oracle.assert_values(calls.rbf(gpu, x, centers, sigmas, kernel, distances), values)
    got = calls.rbf_backward(gpu, grad, x, centers, sigmas, kernel, distances, wanted)
    assert_gradients(got, gradients, wanted)


def output_layer(inputs, outputs):
    x, centers, _ = inputs
    weight = torch.randn(outputs, len(centers), dtype=x.dtype) / len(centers) ** 0.5
    return weight, torch.randn(outputs, dtype=x.dtype)


def check_rbf_linear(gpu, inputs, weight, bias=None, kernel="gaussian", grad=None, wanted=15):
    if grad is None:
        grad = torch.randn(len(inputs[0]), len(weight), dtype=weight.dtype)
    everything = (*inputs, weight) if bias is None else (*inputs, weight, bias)
    values, gradients = oracle.expected("rbf_linear", everything, grad, kernel=kernel)
    oracle.assert_values(calls.rbf_linear(gpu, *inputs, weight, bias, kernel), values)
    got = calls.rbf_linear_backward(gpu, grad, *inputs, weight, kernel, wanted)
    assert_gradients(got, gradients, wanted)
