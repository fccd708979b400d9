"""Reading, setting and training a layer's tensors, also where they are pruned or parametrized.

Such a tensor is computed from others, its sources, so whatever is written into it is lost.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune

from shallow_ext._core.private import forward_pre_hooks
from shallow_ext._core.tensors import write_all


def recomputes_a_weight(hook: Any) -> bool:
    """Pruning, and the older `weight_norm` and `spectral_norm`, work by a forward pre-hook."""
    older = type(hook).__module__.startswith("torch.nn.utils.")
    return older or isinstance(hook, prune.BasePruningMethod)


def refresh(module: nn.Module) -> None:
    """Runs those hooks, which otherwise only a call of the module does."""
    for hook in forward_pre_hooks(module):
        if recomputes_a_weight(hook):
            hook(module, ())


def is_stored(module: nn.Module, name: str) -> bool:
    """Whether writing into the tensor of that name lasts."""
    if parametrize.is_parametrized(module, name):
        return False
    # torch keeps parameters and buffers elsewhere.
    return name not in vars(module) and not hasattr(type(module), name)


def is_frozen(module: nn.Module, name: str) -> bool:
    """Whether neither that tensor nor any of its sources requires a gradient."""
    with torch.inference_mode(False), torch.enable_grad():
        refresh(module)
        return not getattr(module, name).requires_grad


def _sources_for(module: nn.Module, name: str, value: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
    """The tensors to write so that `name` becomes `value`, and what to write into each."""
    for stored in (name, f"{name}_orig" if hasattr(module, f"{name}_mask") else name):
        if is_stored(module, stored):
            return [(getattr(module, stored), value)]
    if not parametrize.is_parametrized(module, name):
        raise ValueError(
            f"{name} is computed from other tensors, so it cannot be set; set the layer first, or "
            "use torch.nn.utils.parametrize with a right_inverse"
        )
    # Not by assignment, in which torch replaces the storage and passes over a missing inverse.
    steps: Any = module.parametrizations[name]  # type: ignore[index]
    values: Any = value.to(getattr(module, name))
    for step in reversed(steps):
        try:
            values = getattr(step, "right_inverse", _no_inverse)(values)
        except NotImplementedError:
            raise ValueError(
                f"{name} is parametrized by {type(step).__name__}, which has no right_inverse, so "
                "it cannot be set; define one, or set the layer before parametrizing it"
            ) from None
    pairs = (
        [(steps.original, values)]
        if steps.is_tensor
        else [(getattr(steps, f"original{n}"), part) for n, part in enumerate(values)]
    )
    if any(not part.is_meta and not part.isfinite().all() for _, part in pairs):
        raise ValueError(f"the new {name} is outside what its parametrization can give")
    return pairs


def _no_inverse(value: Tensor) -> Tensor:
    raise NotImplementedError


def assign(module: nn.Module, **values: Tensor) -> None:
    """Sets these tensors in place. If one cannot be set, none is."""
    with torch.no_grad():
        pairs = [pair for item in values.items() for pair in _sources_for(module, *item)]
        write_all(*zip(*pairs, strict=True))
    refresh(module)


class Sources:
    """What to move so that some tensors of a module follow their gradients."""

    def __init__(self, module: nn.Module, names: Sequence[str]) -> None:
        self._module, self._names = module, names
        hooked = any(map(recomputes_a_weight, forward_pre_hooks(module)))
        for name in names:
            if name in vars(module) and not hooked:
                raise ValueError(
                    f"{name} is a plain attribute, which an update would not reach; make it a "
                    "Parameter, or compute it with torch.nn.utils.parametrize"
                )
        stored = [getattr(module, name) for name in names if is_stored(module, name)]
        self._leaves = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.tensors: list[Tensor] = list(dict.fromkeys([*stored, *self._leaves]))

    def gradients(self, given: Sequence[Tensor]) -> list[Tensor]:
        """From one for each name to one for each of `tensors`, by the chain rule."""
        totals = {tensor: torch.zeros_like(tensor) for tensor in self.tensors}
        with torch.inference_mode(False), torch.enable_grad():
            refresh(self._module)
            values = [getattr(self._module, name) for name in self._names]
        for name, value, gradient in zip(self._names, values, given, strict=True):
            if is_stored(self._module, name):
                totals[value] += gradient
                continue
            if not value.requires_grad:
                raise ValueError(
                    f"{name} is computed from frozen tensors, so it cannot be trained; call "
                    "requires_grad_() on those that should move"
                )
            parts = torch.autograd.grad(value, self._leaves, gradient, materialize_grads=True)
            for leaf, part in zip(self._leaves, parts, strict=True):
                totals[leaf] += part
        return list(totals.values())

    def move(self, steps: Sequence[Tensor]) -> None:
        write_all(self.tensors, [t.detach() + s for t, s in zip(self.tensors, steps, strict=True)])
        refresh(self._module)
