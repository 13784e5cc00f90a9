"""scikit-learn estimators, over the `fit` and the defaults of the command line."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bnnrun.api import Model
from bnnrun.commands.compose import compose_config
from bnnrun.config import Config
from bnnrun.console import showing_progress
from bnnrun.data.sources.base import Given, OwnDataOptions
from bnnrun.data.tables.table import fold_name
from bnnrun.data.tables.target_names import one_spelling
from bnnrun.data.updates import Addition
from bnnrun.errors import UsageError, some
from bnnrun.likelihoods.base import USUAL_LEVEL, Named, Summary
from bnnrun.likelihoods.targets import CLASSES, NUMBERS, class_codes
from bnnrun.runs.in_memory import RunInMemory, train_in_memory
from bnnrun.training.updating import plan_update

FEWEST_ROWS = 4
_composed = lru_cache(64)(lambda words: compose_config(list(words)))


class _Estimator(BaseEstimator):
    """`settings` holds any further KEY: VALUE of `bnnrun train`. What is None follows the data."""

    _task: ClassVar[str]

    def __init__(
        self,
        method: str = "ibnn",
        *,
        model: str | None = None,
        epochs: int | None = None,
        folds: int | None = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool = False,
    ) -> None:
        self.method, self.model, self.epochs, self.folds, self.settings = method, model, epochs, folds, settings
        self.random_state, self.device, self.verbose = random_state, device, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns every row; `result_` has out-of-fold figures. Rows of one of `groups` are held out together."""
        self.__dict__.pop("_run", None)
        x, targets = self._inputs(X, fewest=FEWEST_ROWS), self._targets(y)
        self._names = list(x) if isinstance(x, pd.DataFrame) else None
        names = _unlike([*map(str, targets), "group"], self._names or [])
        self._target_names, self._group_name = names[:-1], None if groups is None else names[-1]
        config = self._config(x, self._given(x, targets, groups))
        return self._trained(config, None, targets)

    def partial_fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """As `bnnrun update` with the earlier rows gone, since an estimator keeps none. The first call is `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, groups)
        if (groups is None) != (self._group_name is None):
            raise UsageError("give groups in every call, or in none.")
        given = self._given(self._inputs(X), targets := self._targets(y), groups)
        config, notes = plan_update(self._run.model, self._run.record, Addition(path=None).holding(given), again=True)
        return self._trained(config, notes, targets)

    def predict_frame(self, X: Any, level: Any = USUAL_LEVEL, **options: Any) -> pd.DataFrame:
        """All the columns of `bnnrun predict`, with the options of `bnnrun.load(RUN).predict`."""
        check_is_fitted(self)
        return self.model_.predict(self._inputs(X), level=level, **options)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a run folder, which every command opens. It holds none of the rows."""
        check_is_fitted(self)
        return self._run.save(Path(folder).expanduser())

    def _trained(self, config: Config, notes: list[str] | None, targets: pd.DataFrame) -> Self:
        with showing_progress(self.verbose):
            run = train_in_memory(config, None if notes is None else self._run.model, notes or [])
        self._take_targets(run, targets)
        self._run: RunInMemory = run
        self.model_, self.result_ = Model(run.model), run.result
        return self

    def _summary(self, X: Any, level: float | None = None) -> tuple[Summary, dict[str, Any]]:
        check_is_fitted(self)
        with showing_progress(self.verbose):
            return self.model_.summary(self._inputs(X), level)

    def _config(self, x: Any, given: Given) -> Config:
        is_table, seed = isinstance(x, pd.DataFrame), self.random_state
        if not isinstance(seed, int | np.integer):
            seed = (np.random.RandomState() if seed is None else check_random_state(seed)).randint(2**31)
        settings = {"dataset": "table" if is_table else "arrays", "method": self.method, "seed": seed}
        settings |= {"model": self.model or ("tabular" if x.ndim == 2 else "mlp"), "device": self.device}
        settings |= {"dataset.task": self._task, "dataset.test_fraction": 0}
        settings |= {"trainer.epochs": self.epochs} if self.epochs is not None else {}
        settings |= {"trainer.folds": self.folds} if self.folds is not None else {}
        settings |= {"dataset.target": "y"} if is_table else {}
        config = _composed(tuple(f"{key}={_typed(own)}" for key, own in (settings | dict(self.settings or {})).items()))
        if is_table:
            names = self._target_names
            labels = [*config.dataset.model_dump()["categorical"], *names * (self._task == CLASSES)]
            columns = {"dataset.target": one_spelling(names) if names[1:] else names[0], "dataset.categorical": labels}
            config = config.overridden(columns | ({"dataset.group": [self._group_name]} if self._group_name else {}))
        if not isinstance(config.dataset, OwnDataOptions) or config.dataset.path:
            raise UsageError("settings cannot name the data: it is X and y.")
        return config.model_copy(update={"dataset": config.dataset.holding(given)})

    def _inputs(self, X: Any, fewest: int = 1) -> Any:
        """A DataFrame, which is read by its columns' names, or an array of numbers."""
        is_fitted = self.__sklearn_is_fitted__()
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if isinstance(X, pd.DataFrame) and not (is_fitted and self._names is None):
            if len(X) < fewest:
                raise UsageError(f"X has {len(X)} sample(s), and {fewest} are needed.")
            return X if is_fitted else validate_data(self, X, skip_check_array=True)
        kind = object if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else None  # which keeps its numbers
        checks = {"dtype": kind, "ensure_all_finite": "allow-nan", "allow_nd": True, "ensure_min_samples": fewest}
        x = validate_data(self, check_array(X, input_name="X", **checks), reset=not is_fitted, skip_check_array=True)
        if is_fitted and self._names is None:
            return x if x.dtype.kind in "buif" else x.astype(float)
        if x.dtype.kind in "buif" and not is_fitted:
            return x
        names = self._names if is_fitted else [f"x{index}" for index in range(x.shape[1])]
        return pd.DataFrame(x, columns=names).infer_objects()

    def _given(self, x: Any, targets: pd.DataFrame, groups: Any) -> Given:
        check_consistent_length(x, targets, groups)
        if targets.shape[1] != len(self._target_names):
            raise UsageError(f"y has {targets.shape[1]} targets, where {len(self._target_names)} are needed.")
        if set(targets) == set(self._target_names):
            targets = targets[self._target_names]
        groups = None if groups is None else column_or_1d(groups)
        if not isinstance(x, pd.DataFrame):
            return {"x_train": x, "y_train": targets.to_numpy()} | ({} if groups is None else {"groups_train": groups})
        added = {name: own.to_numpy() for name, (_, own) in zip(self._target_names, targets.items(), strict=True)}
        added |= {} if groups is None else {str(self._group_name): groups}
        return pd.concat(
            [x.reset_index(drop=True).drop(columns=list(added), errors="ignore"), pd.DataFrame(added)], axis=1
        )

    def _targets(self, y: Any) -> pd.DataFrame:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        values = self._checked(y).reshape(len(np.asarray(y)), -1)
        usual = ["y"] if values.shape[1] == 1 else [f"y{index}" for index in range(values.shape[1])]
        own = list(y) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
        return pd.DataFrame(
            values, columns=own if all(isinstance(name, str) and name.strip() for name in own) else usual
        )

    def _checked(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _take_targets(self, run: RunInMemory, targets: pd.DataFrame) -> None:
        pass


class BNNRegressor(RegressorMixin, _Estimator):
    """Predicts one number or several, with calibrated intervals. See docs/python.md."""

    _task = NUMBERS

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> np.ndarray:
        return self._of_targets(self._summary(X)[1], "prediction")

    def predict_interval(self, X: Any, level: float = USUAL_LEVEL) -> np.ndarray:
        """Rows × 2, the lower end first; rows × targets × 2 for several."""
        columns = self._summary(X, level)[1]
        return np.stack([self._of_targets(columns, end) for end in ("lower", "upper")], axis=-1)

    def _of_targets(self, columns: dict[str, Any], start: str) -> np.ndarray:
        count = len(self._target_names)
        place = ("prediction", "lower", "upper").index(start)
        found = [own.numpy() for own in columns.values()][place :: len(columns) // count]
        return np.stack(found, axis=1) if count > 1 else found[0]

    def _checked(self, y: Any) -> np.ndarray:
        values = check_array(y, ensure_2d=False, input_name="y")
        return values.astype(float) if values.dtype.kind != "f" else values


class BNNClassifier(ClassifierMixin, _Estimator):
    """Predicts a class, with calibrated probabilities and sets. See docs/python.md."""

    _task = CLASSES

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        self.__dict__.pop("classes_", None)
        return super().fit(X, y, groups)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, groups: Any = None) -> Self:  # type: ignore[override]
        """`classes` need not be given: a new one is taken in when it comes, and has no probability until then."""
        super().partial_fit(X, y, groups)
        if classes is not None:
            self._take_classes(self._run, np.asarray(classes))
        return self

    def predict(self, X: Any) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._by_class(self._summary(X)[0]["log_probs"].exp().numpy())

    def predict_set(self, X: Any, level: float = USUAL_LEVEL) -> np.ndarray:
        """Rows × classes: whether each is in the set that holds the true one in that share of cases."""
        summary, columns = self._summary(X, level)
        return self._by_class(summary[[name for name, own in columns.items() if isinstance(own, Named)][-1]].numpy())

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._codes >= 0, values[:, self._codes], values.dtype.type(0))

    def _checked(self, y: Any) -> np.ndarray:
        values = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(values)
        return values

    def _take_targets(self, run: RunInMemory, targets: pd.DataFrame) -> None:
        self._take_classes(run, targets.to_numpy()[:, 0], are_learned=True)

    def _take_classes(self, run: RunInMemory, labels: np.ndarray, are_learned: bool = False) -> None:
        classes = np.unique(np.concatenate([getattr(self, "classes_", labels), labels]))
        codes = class_codes(classes, run.model.schema.target)
        is_lost = (np.bincount(codes + 1)[codes + 1] > 1) & (codes >= 0)
        is_lost |= (codes < 0) & np.isin(classes, labels) & are_learned
        if is_lost.any():
            lost = some(map(repr, classes[is_lost].tolist()))
            raise UsageError(f"these labels read as gaps, or as one class: {lost}. Rename them.")
        self.classes_: np.ndarray = classes
        self._codes: np.ndarray = codes


def _unlike(names: list[str], taken: list[Any]) -> list[str]:
    found, folded = list[str](), {fold_name(str(name)) for name in taken}
    for name in names:
        while fold_name(name) in folded:
            name += "_2"
        found.append(name)
        folded.add(fold_name(name))
    return found


def _typed(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, list | tuple):
        return one_spelling(list(map(str, value)))
    return "null" if value is None else str(value)
