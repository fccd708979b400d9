"""The pictures that `--plot` draws."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from shallow_ext.files.atomic import replacing

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("--plot needs matplotlib: run `pip install matplotlib`") from error

_MOST_POINTS = 3000


def picture_format(path: str) -> str:
    suffix = Path(path).suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot {path} must end in a picture format, such as .png, .svg or .pdf")
    return suffix


def _panels(count: int, size: float = 4.5) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(size * count + 0.6, size), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False)[0])


def _write(figure: Figure, path: str) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=picture_format(path), dpi=110)


def _literal(text: Any) -> str:
    """Between dollar signs, matplotlib would read a formula."""
    return str(text).replace("$", r"\$")


def _curve(axes: Axes, losses: Any, title: str, unit: str) -> None:
    axes.plot(range(1, len(losses) + 1), losses, marker=".")
    axes.set(title=title, xlabel="epoch", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def learning_curves(history: pd.DataFrame, path: str) -> None:
    figure, panels = _panels(history["model"].nunique())
    for axes, (name, epochs) in zip(panels, history.groupby("model", sort=False), strict=True):
        loss = "mean |v0 − vk|" if name == "textbook" else "log loss on masked ratings"
        _curve(axes, epochs["loss"], f"{name} RBM", loss)
    _write(figure, path)


def moving_centres(points: np.ndarray, labels: np.ndarray, trail: np.ndarray, path: str) -> None:
    """`trail` is (epochs + 1, centres, 3): each centre's place and width."""
    shown = np.unique(np.round(np.array([0, 0.1, 0.3, 1]) * (len(trail) - 1)).astype(int))
    figure, panels = _panels(len(shown), 3.4)
    reach = max(1.3, 1.1 * np.abs(trail[..., :2]).max())
    for axes, epoch in zip(panels, shown, strict=True):
        axes.scatter(points[:, 0], points[:, 1], c=colormaps["tab10"](labels), s=9)
        axes.plot(trail[: epoch + 1, :, 0], trail[: epoch + 1, :, 1], color="black", linewidth=0.8)
        axes.scatter(*trail[epoch, :, :2].T, color="black", marker="x")
        for x, y, width in trail[epoch]:
            axes.add_patch(Circle((x, y), width, facecolor="#00000012", edgecolor="black"))
        axes.set(title=f"after epoch {epoch}" if epoch else "at the start", aspect="equal")
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    figure.suptitle("Each centre, its path so far, and a circle of its width (generated data)")
    _write(figure, path)


def _regions(axes: Axes, model: Any, x: pd.DataFrame, y: pd.Series) -> None:
    """Over the two features, or else over the plane of the first two principal components."""
    points = model.network_inputs(x)
    if points.shape[1] == len(model.encoding_.numeric) == 2:
        scale, origin, basis = model.scale_, model.mean_, np.eye(2)
        names = [_literal(name) for name in model.encoding_.numeric]
    else:
        scale, origin, basis = 1, 0, np.linalg.svd(points, full_matrices=False)[2][:2]
        names = ["principal component 1", "principal component 2"]
    flat = points @ basis.T * scale + origin
    margins = 0.05 * np.ptp(flat, axis=0) + 1e-9
    grid = np.meshgrid(*np.linspace(flat.min(0) - margins, flat.max(0) + margins, 200).T)
    places = torch.from_numpy((np.stack(grid, -1) - origin) / scale @ basis)
    device = model.network_.rbf.centers.device
    regions = torch.stack([model.network_(row.to(device)).argmax(1) for row in places]).cpu()
    classes = pd.Index(model.classes_)
    count = len(classes)
    colours = (
        colormaps["tab10"](range(count))
        if count <= 10
        else colormaps["turbo"](np.linspace(0, 1, count))
    )
    axes.pcolormesh(
        *grid,
        regions,
        cmap=ListedColormap(0.75 + 0.25 * colours),
        vmin=-0.5,
        vmax=count - 0.5,
        rasterized=True,
    )
    dots = [
        axes.plot(*flat[(y == name).to_numpy()].T, ".", color=colour, markersize=5)[0]
        for name, colour in zip(classes, colours, strict=True)
    ]
    if count <= 10:
        axes.legend(dots, map(_literal, classes), fontsize=8)
    axes.set(
        title="decision regions" + (" in one plane" if points.shape[1] > 2 else ""),
        xlabel=names[0],
        ylabel=names[1],
    )


def fitted_table(model: Any, x: pd.DataFrame, y: pd.Series, held: np.ndarray, path: str) -> None:
    """Decision regions or predicted against true, and the learning curve if there is one."""
    figure, panels = _panels(1 + bool(model.loss_curve_))
    classifies = hasattr(model, "classes_")
    rows = np.flatnonzero(held) if held.any() and not classifies else np.arange(len(x))
    rows = rows[:: len(rows) // _MOST_POINTS + 1]
    x, y, name = x.iloc[rows], y.iloc[rows], _literal(y.name)
    if not classifies:
        panels[0].scatter(y, model.predict(x), s=7)
        panels[0].axline((y.mean(), y.mean()), slope=1, color="black", linewidth=0.8)
        panels[0].set(
            title="held-out rows" if held.any() else "training rows",
            xlabel=name,
            ylabel=f"predicted {name}",
        )
    elif len(model.encoding_.used) == 1:
        feature = x[model.encoding_.used[0]]
        across = feature if model.encoding_.numeric else [_literal(label) for label in feature]
        panels[0].scatter(across, [_literal(label) for label in model.predict(x)], s=7)
        panels[0].set(xlabel=_literal(feature.name), ylabel=f"predicted {name}")
    else:
        _regions(panels[0], model, x, y)
    if model.loss_curve_:
        _curve(panels[1], model.loss_curve_, "learning curve", "training loss")
    _write(figure, path)
