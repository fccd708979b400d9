"""Autograd Functions with little overhead. No call under torch.func may reach them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

below_autograd = torch._C._AutoDispatchBelowAutograd


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply`, less the microseconds of preparing for torch.func."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def differentiable(
    operator: Any, save: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Tensor]:
    """Registers the operator's derivative, which torch.compile and torch.export need.

    Returns the same as a Function for eager calls, which halves the overhead.
    """
    torch.library.register_autograd(operator, backward, setup_context=save)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        save(ctx, inputs, None)
        with below_autograd():
            return operator(*inputs)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    name = operator.overloadpacket.__name__.title().replace("_", "")
    return quick_apply(type(name, (torch.autograd.Function,), methods))
