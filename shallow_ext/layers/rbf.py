"""RBF layers."""

import math
from typing import Any

import torch
from torch import Generator, Tensor, nn

from shallow_ext._core.checks import check_last_axis
from shallow_ext._core.library import is_recording
from shallow_ext._core.precision import autocasting, widened
from shallow_ext._core.private import forward_pre_hooks, has_other_hooks
from shallow_ext._core.tensors import tensor_from
from shallow_ext._ops.rbf import keeps_distances
from shallow_ext.functional import rbf, rbf_linear
from shallow_ext.layers.parameters import assign, recomputes_a_weight, refresh
from shallow_ext.layers.placement import neighbour_widths, place_centers
from shallow_ext.layers.widths import WIDTHS, Units, in_form
from shallow_ext.reference.radial import Kernel, breadth, check_kernel

# torch.fx records these calls whole.
torch.fx.wrap("rbf")
torch.fx.wrap("rbf_linear")


class RBF(nn.Module):
    """Radial basis functions of the distances to learned centres: (..., D) to (..., K).

    `kernel` is one of `functional.KERNELS`, or a callable of u = distance / |width|.
    `widths` is "shared", one for each "center", one for each centre and "feature", or "full": a
    lower triangle for each centre. If `normalized`, each row's activations sum to 1.
    """

    widths, normalized = "center", False  # for a pickle from before these existed

    def __init__(
        self,
        in_features: int,
        out_features: int,
        kernel: Kernel = "gaussian",
        *,
        widths: str = "center",
        normalized: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_kernel(kernel, decaying=normalized)
        if widths not in WIDTHS:
            raise ValueError(f"widths is {widths!r}, but must be one of {', '.join(WIDTHS)}")
        if in_features < 1 or out_features < 1:
            raise ValueError(
                f"in_features is {in_features} and out_features is {out_features}, "
                "but both must be at least 1"
            )
        self.in_features, self.out_features, self.kernel = in_features, out_features, kernel
        self.widths, self.normalized = widths, normalized
        centers = torch.empty(out_features, in_features, device=device, dtype=dtype)
        self.centers = nn.Parameter(centers)
        self.sigmas = nn.Parameter(in_form(widths, centers.new_ones(out_features), in_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        centers = torch.empty_like(self.centers).uniform_(-1, 1)
        shares = centers.new_empty(self.out_features).uniform_(0, 1)
        is_plain = self.widths == "center" and not self.normalized
        if not (is_plain and self.kernel in ("gaussian", "linear")):  # the textbook keeps its draws
            shares = (1 + shares) / 2  # a narrow unit would be dead, or huge
        elif self.in_features > 2:
            shares = shares + (0.5 - shares.max()).clamp_min(0)  # a few units may all be narrow
        # Distances grow as √D. Widths that did not would leave every output of a wide layer at 0.
        scale = breadth(self.kernel) * max(1, math.sqrt(self.in_features / 2))
        assign(self, centers=centers, sigmas=in_form(self.widths, shares * scale, self.in_features))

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
        `neighbours` centres. For widths per feature that is in units of each column's spread, and
        for full ones of the data's covariance. The work is done on the data's device.
        """
        points = tensor_from("data", data)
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
        units = Units(points, self.widths)
        standard = units.standardized(points)
        if method == "kmeans":
            found = place_centers(standard, self.out_features, method, iterations, generator)
            centers = units.restored(found)
        else:  # the very points, with no rounding
            centers = place_centers(points, self.out_features, method, iterations, generator)
        sigmas = neighbour_widths(units.standardized(centers), standard, neighbours)
        sigmas = width_scale * breadth(self.kernel) * sigmas
        assign(
            self,
            centers=centers,
            sigmas=in_form(self.widths, sigmas, self.in_features, units.scale),
        )
        return self

    def forward(self, x: Tensor) -> Tensor:
        return rbf(x, self.centers, self.sigmas, self.kernel, normalized=self.normalized)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        kernel = "" if isinstance(self.kernel, nn.Module) else f", kernel={self.kernel!r}"
        widths = "" if self.widths == "center" else f", widths={self.widths!r}"
        return sizes + kernel + widths + (", normalized=True" if self.normalized else "")


def _is_untouched(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether a call would do nothing but compute the module's weights and run `kind.forward`."""
    return (
        type(module).forward is kind.forward
        and type(module).__call__ is kind.__call__
        and "forward" not in module.__dict__
        and not has_other_hooks(module)
        and all(map(recomputes_a_weight, forward_pre_hooks(module)))
    )


class RBFNet(nn.Module):
    """`linear(rbf(x))`, run as one kernel that never stores the activations.

    If either layer is replaced or has a hook of yours, the two are called in turn instead.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int,
        kernel: Kernel = "gaussian",
        *,
        widths: str = "center",
        normalized: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        like: dict[str, Any] = {"device": device, "dtype": dtype}
        self.rbf = RBF(
            in_features, hidden_features, kernel, widths=widths, normalized=normalized, **like
        )
        self.linear = nn.Linear(hidden_features, out_features, **like)

    def forward(self, x: Tensor) -> Tensor:
        hidden, output = self.rbf, self.linear
        if not (_is_untouched(hidden, RBF) and _is_untouched(output, nn.Linear)):
            return output(hidden(x))
        refresh(hidden)
        refresh(output)
        centers, sigmas = hidden.centers, hidden.sigmas
        if (
            hidden.widths in ("shared", "center")
            and not hidden.normalized
            and _keeping_wins(x, centers)
        ):
            return output.forward(rbf(x, centers, sigmas, hidden.kernel))
        return rbf_linear(
            x,
            centers,
            sigmas,
            output.weight,
            output.bias,
            hidden.kernel,
            normalized=hidden.normalized,
        )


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
