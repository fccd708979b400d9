"""Autograd Functions with little overhead. No call under torch.func may reach them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.library import operator, ops
from shallow_ext._core.private import below_autograd


def needs_graph(*arguments: Any) -> bool:
    if torch.is_grad_enabled():
        for argument in arguments:
            if isinstance(argument, Tensor) and argument.requires_grad:
                return True
    return False


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply`, less the microseconds of preparing for torch.func."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def differentiable(
    name: str, save: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Tensor]:
    """Registers the operator's derivative, which torch.compile and torch.export need.

    Returns the same as a Function for eager calls, which halves the overhead.
    """
    torch.library.register_autograd(getattr(ops, name).default, backward, setup_context=save)
    call = operator(name)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        save(ctx, inputs, None)
        with below_autograd():
            return call(*inputs)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return quick_apply(type(name.title().replace("_", ""), (torch.autograd.Function,), methods))
