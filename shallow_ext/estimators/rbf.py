"""RBF networks as scikit-learn estimators."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from numbers import Integral
from typing import Any, ClassVar, TypeVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from shallow_ext._core.ambient import isolated
from shallow_ext._core.checks import check_float64
from shallow_ext._core.tensors import blocks
from shallow_ext.estimators.arrays import as_tensor, generator_from, unmasked
from shallow_ext.estimators.cleaning import Observations, sentinels
from shallow_ext.estimators.encoding import FLOATS, Encoding, Table
from shallow_ext.estimators.fitting.fit import fit_network
from shallow_ext.estimators.fitting.rows import MOST_OUTPUTS, Rows
from shallow_ext.estimators.fitting.weights import Weights
from shallow_ext.files import storage
from shallow_ext.files.atomic import PathLike
from shallow_ext.functional import KERNELS

MAX_CLASSES = 10_000
AnyEstimator = TypeVar("AnyEstimator", bound="_Estimator")


class _Estimator(BaseEstimator):
    _kind: ClassVar[str]
    keep_counters = keep_outliers = False  # for a pickle from before these existed

    def __init__(
        self,
        n_centers: int = 800,
        *,
        kernel: str = "gaussian",
        width: float | None = None,
        epochs: int | None = None,
        keep_counters: bool = False,
        keep_outliers: bool = False,
        random_state: Any = 0,
        device: str = "cpu",
        progress: bool | None = False,
    ) -> None:
        self.n_centers = n_centers
        self.kernel = kernel
        self.width = width
        self.epochs = epochs
        self.keep_counters = keep_counters
        self.keep_outliers = keep_outliers
        self.random_state = random_state
        self.device = device
        self.progress = progress

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._complete()

    def _complete(self) -> None:
        """The first release stored no encoding, and took only numbers."""
        if hasattr(self, "network_") and not hasattr(self, "encoding_"):
            self.encoding_ = Encoding(self._names())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        for name, valid, accepted in [
            (
                "n_centers",
                isinstance(self.n_centers, Integral) and self.n_centers >= 1,
                "1 or more",
            ),
            ("kernel", self.kernel in KERNELS, f"one of {', '.join(KERNELS)}"),
            ("width", self.width is None or 0 < self.width < math.inf, "None or positive"),
            (
                "epochs",
                self.epochs is None or (isinstance(self.epochs, Integral) and self.epochs >= 0),
                "None, or 0 or more",
            ),
        ]:
            if not valid:
                raise ValueError(f"{name} is {getattr(self, name)!r}, but must be {accepted}")
        check_float64(self.device)

    def _names(self) -> list[str]:
        return list(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))

    def _table(self, X: Any, fitting: bool = False) -> Table:
        """A DataFrame with the model's names, or else an array of float64."""
        X = unmasked(X)
        if not isinstance(X, pd.DataFrame):
            if fitting or not self.encoding_.categories:
                return validate_data(self, X, reset=fitting, **FLOATS)
            X = pd.DataFrame(check_array(X, dtype=object, ensure_all_finite=False))
        if X.columns.has_duplicates:
            raise ValueError(f"two columns are named {X.columns[X.columns.duplicated()][0]!r}")
        if X.empty:
            raise ValueError(f"X has shape {X.shape}, but needs a row and a column")
        named = hasattr(self, "feature_names_in_") and any(isinstance(name, str) for name in X)
        if fitting or not named:
            validate_data(self, X, reset=fitting, skip_check_array=True)
            return X.set_axis(self._names(), axis=1)
        if lacking := [name for name in self.encoding_.used if name not in X]:
            raise ValueError(f"X lacks the feature names {lacking[:30]}, which the model needs")
        return X

    def _observations(self, X: Any, y: Any, sample_weight: Any) -> Observations:
        self._check_parameters()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return Observations.of(self._table(X, fitting=True), unmasked(y), unmasked(sample_weight))

    def _fit(self, data: Observations, classes: int = 0) -> None:
        """With `classes`, the targets are their numbers."""
        self.encoding_ = encoding = Encoding.of(data.table, self.keep_counters)
        if encoding.left_out:
            warnings.warn(f"columns are left out: {encoding.omissions()}", stacklevel=4)
            data = data.without_copies(encoding.used)
        x, y = encoding(data.table), as_tensor(data.y, self.device)
        weights, tally = data.fitting_weights(x)
        weighting = None if weights is None else as_tensor(weights, self.device)
        fit = fit_network(
            Rows(as_tensor(x, self.device), y, weighting, classes, tally),
            indicators=x.shape[1] - len(encoding.numeric),
            count=int(self.n_centers),
            kernel=self.kernel,
            width=None if self.width is None else float(self.width),
            epochs=self.epochs,
            generator=generator_from(self.random_state, self.device),
            progress=self.progress,
        )
        self.mean_, self.scale_ = fit.mean.cpu().numpy(), fit.scale.cpu().numpy()
        self.width_, self.loss_curve_ = fit.width, fit.losses
        self.network_ = fit.weights.as_network(self.kernel)

    def network_inputs(self, X: Any) -> np.ndarray:
        """The rows as `network_` takes them: encoded, filled and scaled."""
        check_is_fitted(self, "network_")
        x = (self.encoding_(self._table(X)) - self.mean_) / self.scale_
        x[np.isnan(x)] = 0
        return x

    def _outputs(self, X: Any) -> Iterator[Tensor]:
        """For a block of rows at a time."""
        x, layer = self.network_inputs(X), self.network_.linear
        for rows in blocks(len(x), layer.out_features, MOST_OUTPUTS):
            yield self.network_(as_tensor(x[rows], layer.weight.device)).cpu()

    @isolated
    def save(self, path: PathLike, notes: dict[str, Any] | None = None) -> None:
        """Writes one file, atomically. `notes` is any JSON, which comes back as `notes_`."""
        check_is_fitted(self, "network_")
        arguments = {name: np.asarray(value).tolist() for name, value in self.get_params().items()}
        arguments |= {"kernel": self.network_.rbf.kernel, "device": "cpu"}
        if not isinstance(self.random_state, Integral):
            arguments["random_state"] = None
        fitted = {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and name not in ("network_", "encoding_")
        }
        settings = {
            "arguments": arguments,
            "encoding": asdict(self.encoding_),
            "arrays": {
                n: [v.tolist(), v.dtype.str] for n, v in fitted.items() if isinstance(v, np.ndarray)
            },
            "values": {n: v for n, v in fitted.items() if not isinstance(v, np.ndarray)}
            | ({"notes_": notes} if notes else {}),
        }
        storage.save(path, storage.Saved(self._kind, settings, self.network_.state_dict()))

    @classmethod
    def load(cls: type[AnyEstimator], path: PathLike, device: str = "cpu") -> AnyEstimator:
        """Reads what `save` wrote, on any device. No code in the file is run."""
        return _load(path, device, cls)


class RBFClassifier(ClassifierMixin, _Estimator):
    """An RBF network with a softmax output. It scales its inputs, encodes text and fills gaps.

    n_centers: at most this many; a small table gets one per distinct row.
    kernel: one of `functional.KERNELS`.
    width: in standardised units. None chooses it, and the scaling, by leave-one-out error.
    epochs: of gradient descent on centres, widths and weights. With 0 the weights are solved for in
        closed form instead. None tries both on large tables, and keeps the better.
    keep_counters: whether a DataFrame's column that numbers the rows, such as Id, is a feature.
    keep_outliers: whether the regressor learns from targets that stand alone, such as 999.

    After `fit`: `network_` (an `RBFNet`), `encoding_`, `mean_`, `scale_`, `width_` and
    `loss_curve_`.
    """

    _kind = "RBF classifier"

    @isolated
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "RBFClassifier":
        data = self._observations(X, y, sample_weight)
        y = check_array(
            column_or_1d(data.y, warn=True), input_name="y", ensure_2d=False, dtype=None
        )
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise ValueError(
                f"y has {len(self.classes_)} class(es), but needs from 2 to {MAX_CLASSES:,}"
            )
        self._fit(data._replace(y=numbers.astype(np.int64)).without_copies(), len(self.classes_))
        return self

    @isolated
    def predict_proba(self, X: Any) -> np.ndarray:
        return torch.cat([outputs.softmax(1) for outputs in self._outputs(X)]).numpy()

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        best = np.concatenate([outputs.numpy().argmax(1) for outputs in self._outputs(X)])
        return self.classes_[best]


class RBFRegressor(MultiOutputMixin, RegressorMixin, _Estimator):
    """An RBF network fitted by least squares. Its parameters are those of `RBFClassifier`."""

    _kind = "RBF regressor"

    @isolated
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "RBFRegressor":
        data = self._observations(X, y, sample_weight)
        y = check_array(data.y, input_name="y", ensure_2d=False, dtype=np.float64)
        self.target_shape_ = list(y.shape[1:])
        data = data._replace(y=y.reshape(len(y), -1))
        if not self.keep_outliers:
            data = data.only(~sentinels(data.y))
        data = data.without_copies()
        mean = np.average(data.y, 0, data.weights)
        spread = np.average((data.y - mean) ** 2, 0, data.weights) ** 0.5
        spread[spread == 0] = 1
        self._fit(data._replace(y=(data.y - mean) / spread))
        layer = self.network_.linear
        layer.weight.mul_(as_tensor(spread[:, None]).to(layer.weight))
        layer.bias.mul_(as_tensor(spread).to(layer.bias)).add_(as_tensor(mean).to(layer.bias))
        return self

    @isolated
    def predict(self, X: Any) -> np.ndarray:
        return torch.cat(list(self._outputs(X))).numpy().reshape(-1, *self.target_shape_)


@isolated
def _load(path: PathLike, device: str, *classes: type[_Estimator]) -> Any:
    """As whichever of these classes the file holds."""
    check_float64(device)
    by_kind = {cls._kind: cls for cls in classes}
    kind, settings, tensors = storage.load(path, *by_kind)
    with storage.blaming(path):
        model = by_kind[kind](**settings["arguments"] | {"device": device})
        fitted = settings["values"] | {
            name: np.array(*pair) for name, pair in settings["arrays"].items()
        }
        if "encoding" in settings:
            fitted["encoding_"] = Encoding(**settings["encoding"])
        fitted["network_"] = Weights.of(tensors).as_network(model.kernel)
        for name in (name for name in fitted if name.endswith("_")):
            setattr(model, name, fitted[name])
        model._complete()
    model.network_.to(device)
    return model


def load_rbf(path: PathLike, device: str = "cpu") -> RBFClassifier | RBFRegressor:
    """Whichever of the two the file holds."""
    return _load(path, device, RBFClassifier, RBFRegressor)
