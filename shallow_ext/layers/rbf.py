"""RBF layers."""

import math
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn.modules import module as _modules

from shallow_ext._ops.library import is_recording
from shallow_ext._ops.rbf import keeps_distances
from shallow_ext.functional import rbf, rbf_linear
from shallow_ext.functional.placement import neighbour_widths, place_centers, reach
from shallow_ext.reference.checks import check_kernel, check_last_axis
from shallow_ext.reference.precision import autocasting, widened
from shallow_ext.reference.radial import Kernel

# torch.fx records these calls whole.
torch.fx.wrap("rbf")
torch.fx.wrap("rbf_linear")


class RBF(nn.Module):
    """Radial basis functions of the distances to learned centres: (..., D) to (..., K).

    `kernel` is one of `functional.KERNELS`, or a callable of u = distance / |width|.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel: Kernel = "gaussian",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_kernel(kernel)
        if in_features < 1 or out_features < 1:
            raise ValueError(
                f"in_features is {in_features} and out_features is {out_features}, "
                "but both must be at least 1"
            )
        self.in_features, self.out_features, self.kernel = in_features, out_features, kernel
        self.centers = nn.Parameter(
            torch.empty(out_features, in_features, device=device, dtype=dtype)
        )
        self.sigmas = nn.Parameter(torch.empty(out_features, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.centers.uniform_(-1, 1)
        # Distances grow as √D. Widths that did not would leave every output of a wide layer at 0.
        self.sigmas.uniform_(0, 1).mul_(max(1, math.sqrt(self.in_features / 2)))

    @torch.no_grad()
    def init_from(
        self,
        data: Any,
        method: str = "kmeans",
        *,
        neighbours: int = 2,
        width_scale: float = 1.0,
        iterations: int = 10,
        generator: Generator | None = None,
    ) -> "RBF":
        """Places the centres on `data` (..., D), by "kmeans" or as a "sample" of distinct points.

        Each width becomes `width_scale` times the root-mean-square distance to the nearest
        `neighbours` centres. The work is done on the data's device.
        """
        points = torch.as_tensor(data)
        check_last_axis("data", points.shape, self.in_features, "features, as the layer does")
        if neighbours < 1 or not 0 < width_scale < math.inf:
            raise ValueError(
                f"neighbours is {neighbours} and width_scale is {width_scale}, "
                "but both must be positive"
            )
        # Rounded as the layer will hold them, so that distinct points make distinct centres.
        points = widened(points.to(self.centers.dtype)).reshape(-1, self.in_features)
        if not points.isfinite().all():
            row = int((~points.isfinite()).any(1).nonzero()[0])
            raise ValueError(f"row {row} of data is not finite; drop such rows or fill them in")
        centers = place_centers(points, self.out_features, method, iterations, generator)
        width_scale *= reach(self.kernel)
        self.sigmas.copy_(width_scale * neighbour_widths(centers, points, neighbours))
        self.centers.copy_(centers)
        return self

    def forward(self, x: Tensor) -> Tensor:
        return rbf(x, self.centers, self.sigmas, self.kernel)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return sizes if isinstance(self.kernel, nn.Module) else f"{sizes}, kernel={self.kernel!r}"


def _is_untouched(module: nn.Module, kind: type) -> bool:
    """Whether calling the module would do nothing but run `kind.forward`."""
    return type(module) is kind and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
    )


class RBFNet(nn.Module):
    """`linear(rbf(x))`, run as one kernel that never stores the activations.

    If either layer is replaced, parametrized or has hooks, the two are called in turn instead.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int,
        kernel: Kernel = "gaussian",
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.rbf = RBF(in_features, hidden_features, kernel, device=device, dtype=dtype)
        self.linear = nn.Linear(hidden_features, out_features, device=device, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        hidden, output = self.rbf, self.linear
        if _is_untouched(hidden, RBF) and _is_untouched(output, nn.Linear):
            centers = hidden.centers
            if not _keeping_wins(x, centers):
                return rbf_linear(
                    x, centers, hidden.sigmas, output.weight, output.bias, hidden.kernel
                )
        return output(hidden(x))


def _keeping_wins(x: Tensor, centers: Tensor) -> bool:
    """Training on wide inputs is quicker if it keeps the distances, which are then small."""
    # The other conditions keep a compiled graph, and the precision, independent of the batch size.
    return (
        not is_recording()
        and isinstance(x, Tensor)  # and not torch.fx's stand-in for one
        and keeps_distances(x, centers)
        and torch.is_grad_enabled()
        and x.element_size() >= 4
        and not autocasting(x)
    )
