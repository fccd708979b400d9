"""The private names of torch that we call. Each has a stand-in that is slower, but as right."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as _modules


def _find(path: str, stand_in: Any) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        return stand_in


class _Probe(torch.autograd.Function):
    """torch.func refuses a Function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except RuntimeError:
        return True
    return False


def _enter_dual_level() -> None:
    with forward_ad.dual_level():  # levels do not nest
        pass


# Under these three a kernel would silently lose a derivative, and torch has no public way to ask.
under_torch_func: Callable[[], bool] = _find(
    "_C._are_functorch_transforms_active", lambda: _is_refused(_Probe.apply)
)
under_forward_ad: Callable[[], bool] = (
    (lambda: forward_ad._current_level >= 0)
    if hasattr(forward_ad, "_current_level")
    else (lambda: _is_refused(_enter_dual_level))
)
is_batched_gradient: Callable[[Tensor], bool] = _find(
    "_C._functorch.is_legacy_batchedtensor", lambda _: True
)

# Spares the gradients that `autograd.grad` was not asked for, which in a Laplacian loss are most.
will_run: Callable[[Any], bool] = _find("_C._will_engine_execute_node", lambda _: True)

_HOOKS = ("_forward_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in (*_HOOKS, "_forward_pre_hooks"))


def forward_pre_hooks(module: nn.Module) -> list[Any]:
    """Hooks can be added in public, but not listed."""
    return list(getattr(module, "_forward_pre_hooks", {}).values())


def has_other_hooks(module: nn.Module) -> bool:
    """Whether a call may run any hook beside its `forward_pre_hooks`, which fusing would skip."""
    for owner, names in ((module, _HOOKS), (_modules, _GLOBAL_HOOKS)):
        for name in names:
            if getattr(owner, name, True):
                return True
    return not hasattr(module, "_forward_pre_hooks")
