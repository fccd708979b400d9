"""What the backward pass that is now running asks of a node."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.private import will_run

Gradients = Sequence[Tensor | None]


def wanted_bits(needs: Sequence[bool]) -> int:
    """The `wanted` of a backward operator."""
    return sum(needed << bit for bit, needed in enumerate(needs))


def needs_graph(*arguments: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(argument, Tensor) and argument.requires_grad for argument in arguments
    )


def _is_asked_for(node: Any) -> bool:
    try:
        return node is not None and will_run(node)
    except RuntimeError:  # torch's answer for a leaf among the inputs of autograd.grad
        return True


def asked_for(ctx: Any, inputs: Sequence[Any]) -> list[bool]:
    """Like `needs_input_grad`, but `autograd.grad(y, x)` asks for x alone, not the parameters."""
    edges = iter(ctx.next_functions)  # one for each tensor
    return [tensor is not None and _is_asked_for(next(edges)[0]) for tensor in inputs]


def only(needs: Sequence[bool], gradients: Sequence[Tensor]) -> Gradients:
    """One for each of `needs`, with None for what a backward operator left empty."""
    return [gradients[place] if needed else None for place, needed in enumerate(needs)]
