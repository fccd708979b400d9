"""Keeps the reference's rows × centres × features tensor small."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from shallow_ext._core.library import is_recording, under_transform

BLOCK = 2**23  # differences held at once


def in_blocks(function: Callable[..., Tensor], x: Tensor, centers: Tensor, *rest: object) -> Tensor:
    """function(x, centers, *rest), which treats each row of x (..., N, D) alone."""
    if is_recording():  # a graph must serve any number of rows
        return function(x, centers, *rest)
    step = max(BLOCK // max(centers.numel(), 1), 1)
    if x.shape[-2] <= step:
        return function(x, centers, *rest)
    if torch.is_grad_enabled() and not under_transform():
        # Or the graph would keep every block's differences.
        function = partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([function(rows, centers, *rest) for rows in x.split(step, -2)], -2)
