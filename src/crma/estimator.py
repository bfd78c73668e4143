"""crma as a scikit-learn classifier and regressor."""

from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import (
    _safe_indexing,
    check_array,
    check_consistent_length,
    check_random_state,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from crma import api
from crma.config.options import names
from crma.config.settings import Settings
from crma.errors import CrmaError

if TYPE_CHECKING:
    from crma.io.predictions import Predictions


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    _task: ClassVar[str]

    # With metadata routing on, as skada has it, `sample_domain` arrives without being asked for.
    __metadata_request__fit: ClassVar = {"sample_domain": True}
    __metadata_request__predict: ClassVar = {"sample_domain": True}
    __metadata_request__score: ClassVar = {"sample_domain": True}

    def __init__(
        self,
        method: str | None = None,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        encoder: str | None = None,
        device: str = "auto",
        random_state: Any = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.encoder = encoder
        self.device = device
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_domain: Any = None) -> Self:
        X = self._validated(X, reset=True)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = column_or_1d(y, warn=True)
        domain = np.ones(len(y), int) if sample_domain is None else column_or_1d(sample_domain)
        check_consistent_length(X, y, domain)
        if domain.dtype.kind not in "iuf" or not (domain >= 0).any():
            raise ValueError(
                "sample_domain must be numbers: 0 or more for a source, less for the target."
            )
        is_source = domain >= 0
        encoded = self._encoded(y[is_source])
        labels = np.zeros(len(y), encoded.dtype)
        labels[is_source] = encoded

        rows = {str(d): np.flatnonzero(domain == d) for d in np.unique(domain[is_source])}
        sources = {name: (_safe_indexing(X, r), labels[r]) for name, r in rows.items()}
        parameters = ("steps", "batch_size", "learning_rate", "encoder", "device")
        options = {name: getattr(self, name) for name in parameters} | {"seed": self._seed()}
        options |= ({"method": self.method} if self.method else {}) | (self.options or {})
        target = X if is_source.all() else _safe_indexing(X, np.flatnonzero(~is_source))
        defaults = {"quiet": True, "report": False, "task": self._task}
        try:
            if is_source.all():
                Settings.of(options)  # so that a mistake in them shows here too
                options = {k: v for k, v in options.items() if k in names(Settings)}
                options["method"] = "source-only"
            self.model_ = api.adapt(sources, target, dry_run=False, **defaults | options)
        except CrmaError as error:
            raise ValueError(str(error)) from error
        return self

    def _encoded(self, y: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _validated(self, X: Any, reset: bool) -> Any:
        """Return a DataFrame with named columns as it is, and anything else as an array."""
        columns = getattr(X, "columns", ())
        named = len(columns) > 0 and all(isinstance(name, str) for name in columns)
        if reset:
            self._named = named
        if named and self._named:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        X = X.toarray() if hasattr(X, "toarray") else X
        if self._named:
            return pl.from_numpy(X, list(self.feature_names_in_), orient="row")
        return X

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


class CRMAClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier for a target domain, from labelled sources.

    `fit` follows skada: `sample_domain` gives each row's domain, and a negative one marks the
    target, whose entries in `y` are never read. With no target rows, it trains on the sources only.

    `X` is an array of numbers, in which NaN is an empty cell, or a DataFrame with columns of any
    kind. The parameters are options of `crma.adapt`, and `options` is a dict of any others.
    """

    _task = "classification"
    __metadata_request__predict_proba: ClassVar = {"sample_domain": True}

    def predict_proba(self, X: Any, sample_domain: Any = None) -> NDArray[np.float64]:
        """Return a column for each of `classes_`. One model serves every `sample_domain`."""
        check_is_fitted(self)
        probabilities = self.model_.predict_proba(self._validated(X, reset=False)).astype(
            np.float64
        )
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any, sample_domain: Any = None) -> NDArray[Any]:
        check_is_fitted(self)
        predictions = cast("Predictions", self.model_.predictions(self._validated(X, reset=False)))
        if predictions.unreadable:
            raise ValueError("Some of the images cannot be read, so they have no class.")
        if predictions.abstained.any():
            raise ValueError("A classifier must label every sample. Use model_.predict to abstain.")
        return self.classes_[predictions.label_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None, sample_domain: Any = None) -> float:
        return float(super().score(X, y, sample_weight))

    def _encoded(self, y: NDArray[Any]) -> NDArray[Any]:
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("The sources have only one class, and two or more are needed.")
        return indices


class CRMARegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor for a target domain. It takes the same arguments as `CRMAClassifier`."""

    _task = "regression"

    def predict(self, X: Any, sample_domain: Any = None) -> NDArray[np.float64]:
        check_is_fitted(self)
        return self.model_.predict(self._validated(X, reset=False))

    def predict_interval(self, X: Any) -> NDArray[np.float64]:
        """Return the ends of each sample's 90% prediction interval, [N, 2]."""
        check_is_fitted(self)
        return self.model_.predict_interval(self._validated(X, reset=False))

    def score(self, X: Any, y: Any, sample_weight: Any = None, sample_domain: Any = None) -> float:
        return float(super().score(X, y, sample_weight))

    def _encoded(self, y: NDArray[Any]) -> NDArray[Any]:
        if len(y) == 1:
            raise ValueError("The sources have 1 sample, and more are needed.")
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
