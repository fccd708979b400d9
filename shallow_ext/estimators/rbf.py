"""RBF networks as scikit-learn estimators."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from shallow_ext.files.atomic import PathLike
from shallow_ext.fitting.models import Classifier, Model, Regressor, load_any


class _Estimator(Model, BaseEstimator):
    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "network_")
        return validate_data(self, X, dtype=np.float64, reset=False)

    def save(self, path: PathLike, notes: dict[str, Any] | None = None) -> None:
        """Writes one file, atomically. `notes` is any JSON, which comes back as `notes_`."""
        check_is_fitted(self, "network_")
        super().save(path, notes)


class RBFClassifier(ClassifierMixin, Classifier, _Estimator):
    """An RBF network with a softmax output. It scales its inputs itself.

    n_centers: at most this many; a small table gets one per distinct row.
    kernel: one of `functional.KERNELS`.
    width: in standardised units. None chooses it, and the scaling, by leave-one-out error.
    epochs: of gradient descent on centres, widths and weights. With 0 the weights are solved for in
        closed form instead. None tries both on large tables, and keeps the better.

    After `fit`: `network_` (an `RBFNet`), `mean_`, `scale_`, `width_` and `loss_curve_`.
    """

    def _training_arrays(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        return X, y


class RBFRegressor(MultiOutputMixin, RegressorMixin, Regressor, _Estimator):
    """An RBF network fitted by least squares. Its parameters are those of `RBFClassifier`."""

    def _training_arrays(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        return validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)


def load_rbf(path: PathLike, device: str = "cpu") -> RBFClassifier | RBFRegressor:
    """Whichever of the two the file holds."""
    return load_any(path, device, RBFClassifier, RBFRegressor)
