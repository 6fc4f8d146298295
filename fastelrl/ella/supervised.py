"""ELLA for linear and logistic regression, with scikit-learn's conventions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastelrl import checks
from fastelrl.checks import Floats
from fastelrl.ella.basis import MAX_RANK
from fastelrl.ella.evidence import Evidence, sigmoid
from fastelrl.ella.generic import ELLA
from fastelrl.ella.linear import Frame, Samples, factors_of, fit_all
from fastelrl.storage import Saveable, State
from fastelrl.tasks import Task, check_task, known_task

Heading: TypeAlias = str | int

# All tasks are fitted anew when the rows have grown by this factor: a constant cost on average.
_REFIT_GROWTH = 1.3


class _LinearELLA(Saveable):
    _logistic: ClassVar[bool]

    def __init__(self, *, rank: int = 8, sparsity: float = 1.0) -> None:
        self.rank = rank
        self.sparsity = sparsity
        self._rows: dict[Task, Samples] = {}
        self._evidence: dict[Task, Evidence] = {}
        self._fitted: tuple[Frame, ELLA] | None = None
        self._factors: Floats | None = None
        self._n_rows = self._n_rows_at_refit = 0
        self._columns: list[Heading] | None = None
        self._labels: list[Any] = []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {"rank": self.rank, "sparsity": self.sparsity}

    def set_params(self, **params: Any) -> Self:
        """Changes the constructor's arguments, from the next `fit` or `partial_fit` on."""
        for name in params:
            checks.one_of("a parameter's name", name, list(self.get_params()))
        vars(self).update(params, _n_rows_at_refit=0)
        return self

    @property
    def tasks(self) -> list[Task]:
        """The tasks so far, in order of first arrival."""
        return list(self._rows)

    @property
    def n_features_in_(self) -> int:
        if self._fitted is None:
            raise AttributeError("n_features_in_ is set by the first fit")
        return len(self._fitted[0].offset)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self._columns is None:
            raise AttributeError("feature_names_in_ is set only by fitting a DataFrame")
        return np.array(self._columns, object)

    def fit(self, tasks: Mapping[Task, tuple[ArrayLike, ArrayLike]]) -> Self:
        """Starts afresh, and learns `{task: (X, y)}` all at once."""
        checks.instance_of("tasks", tasks, Mapping)
        fresh = self._afresh(self._built_in_base()(**_LinearELLA.get_params(self)))
        for task, (X, y) in tasks.items():
            rows, changes = fresh._admit(check_task(task), X, y)
            vars(fresh).update(changes)
            fresh._rows[check_task(task)] = rows
        if tasks:
            vars(fresh).update(fresh._refitted(fresh._rows, fresh._n_rows))
        vars(self).update(vars(fresh))
        return self

    def partial_fit(self, task: Task, X: ArrayLike, y: ArrayLike) -> Self:
        """Adds rows to a task, new or known. If it raises, nothing has changed."""
        task = check_task(task)
        rows, changes = self._admit(task, X, y)
        outgrown = changes["_n_rows"] >= _REFIT_GROWTH * self._n_rows_at_refit
        if self._fitted is None or outgrown or self._fitted[0].lacks_a_feature_of(rows[0]):
            changes |= self._refitted({**self._rows, task: rows}, changes["_n_rows"])
        else:
            frame, ella = self._fitted
            evidence = frame.evidence(*rows)
            self._factors = None
            ella.partial_fit(task, *frame.terms(evidence))
            self._rows[task], self._evidence[task] = rows, evidence
        vars(self).update(changes)
        return self

    def coefficients(self, task: Task | None) -> tuple[Floats, float]:
        """The task's weights on the raw features, and its intercept. None is a new task."""
        if task is not None:
            task = known_task(task, self._rows)
        if self._fitted is None:
            raise ValueError("no task has been learned yet: call partial_fit first")
        frame, ella = self._fitted
        if task is None:
            return frame.in_users_units(frame.pooled)
        if task not in self._evidence:
            self._evidence[task] = frame.evidence(*self._rows[task])
        if self._factors is None:
            self._factors = factors_of(ella)
        weights = self._evidence[task].posterior_mean(frame.pooled, self._factors, frame.prior)
        return frame.in_users_units(weights)

    def _linear(self, task: Task | None, X: ArrayLike) -> Floats:
        weights, intercept = self.coefficients(task)
        return self._features(X) @ weights + intercept

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[Floats, list[Any]]:
        """y as numbers, and the labels known afterwards."""
        return checks.float_array("y", y, (n_rows,)), []

    def _features(self, X: Any) -> Floats:
        names = _column_names(X)
        if names is not None and self._columns is not None and names != self._columns:
            if Counter(names) != Counter(self._columns):
                raise ValueError(f"X has the columns {names}, but earlier rows had {self._columns}")
            X = X[self._columns]
        features = checks.float_array("X", X)
        if features.ndim != 2 or features.shape[1] == 0:
            raise ValueError(f"X must be (rows, features), not {features.shape}")
        earlier = next(iter(self._rows.values()), (features,))[0]
        if features.shape[1] != earlier.shape[1]:
            raise ValueError(f"X has {features.shape[1]} features, not {earlier.shape[1]}")
        return features

    def _admit(self, task: Task, X: ArrayLike, y: ArrayLike) -> tuple[Samples, dict[str, Any]]:
        """All the task's rows with these, and the attributes that change with them."""
        features = self._features(X)
        if len(features) == 0:
            raise ValueError(f"X has no rows for task {task!r}")
        targets, labels = self._targets(y, len(features))
        old = self._rows.get(task, (features[:0], targets[:0]))
        rows = np.concatenate([old[0], features]), np.concatenate([old[1], targets])
        columns = self._columns if self._rows else _column_names(X)
        return rows, {
            "_labels": labels,
            "_columns": columns,
            "_n_rows": self._n_rows + len(targets),
        }

    def _refitted(self, rows: dict[Task, Samples], n_rows: int) -> dict[str, Any]:
        rank = checks.whole_number("rank", self.rank, maximum=MAX_RANK)
        sparsity = checks.real_number("sparsity", self.sparsity, positive=True)
        fitted = fit_all(rows, self._logistic, rank, sparsity)
        caches: dict[str, Any] = {"_evidence": {}, "_factors": None}
        return {"_rows": rows, "_fitted": fitted, "_n_rows_at_refit": n_rows, **caches}

    def _state(self) -> State:
        state = {
            "arguments": _LinearELLA.get_params(self),
            "columns": self._columns,
            "labels": self._labels,
        }
        if self._fitted is None:
            return state
        X, y = (np.concatenate(column) for column in zip(*self._rows.values(), strict=True))
        return state | {
            "tasks": self.tasks,
            "lengths": np.array([len(targets) for _, targets in self._rows.values()]),
            "X": X,
            "y": y,
            "n_rows_at_refit": self._n_rows_at_refit,
            "frame": asdict(self._fitted[0]),
            "ella": self._fitted[1]._state(),
        }

    @classmethod
    def _restore(cls, state: State) -> Self:
        model = cls(**state["arguments"])
        model._columns, model._labels = state["columns"], state["labels"]
        if "tasks" in state:
            cuts = np.cumsum(state["lengths"])[:-1]
            rows = zip(np.split(state["X"], cuts), np.split(state["y"], cuts), strict=True)
            model._rows = dict(zip(map(check_task, state["tasks"]), rows, strict=True))
            model._n_rows, model._n_rows_at_refit = len(state["y"]), state["n_rows_at_refit"]
            model._fitted = Frame(**state["frame"]), ELLA._restore(state["ella"])
        return model

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rank={self.rank}, sparsity={self.sparsity})"


class ELLARegressor(_LinearELLA):
    """Linear regression for many related tasks, learned one at a time.

    A task's weights are the pooled ones, plus a sparse mix of a shared basis, plus as much of its
    own fit as the data warrant. Features need no scaling, and an intercept is included. X may be a
    DataFrame, whose columns are then matched by name. The rows are kept, also in a saved file.

    Args:
        rank: The most columns that the basis may have.
        sparsity: Scales the penalties on codes and basis; at 1 they about match the noise.
    """

    _logistic = False

    def predict(self, task: Task | None, X: ArrayLike) -> Floats:
        """One prediction a row. A task of None is one not yet seen."""
        return self._linear(task, X)

    def score(self, task: Task | None, X: ArrayLike, y: ArrayLike) -> float:
        """The coefficient of determination, R squared."""
        predicted = self.predict(task, X)
        targets = checks.float_array("y", y, predicted.shape)
        error, variance = np.mean((targets - predicted) ** 2), targets.var()
        return float(1 - error / variance if variance else error == 0)


class ELLAClassifier(_LinearELLA):
    """Logistic regression for many related tasks, with any two labels; see `ELLARegressor`.

    A task may have only one of the labels. Until some task has the other, `classes_` has one.
    """

    _logistic = True

    @property
    def classes_(self) -> NDArray:
        """The labels in sorted order, which is that of the columns of `predict_proba`."""
        if not self._labels:
            raise AttributeError("classes_ is set by the first fit")
        return np.array(sorted(self._labels))

    def decision_function(self, task: Task | None, X: ArrayLike) -> Floats:
        """The log-odds of the last of `classes_`."""
        logits = self._linear(task, X)  # of the label that came second
        return -logits if self._labels[0] == max(self._labels) else logits

    def predict_proba(self, task: Task | None, X: ArrayLike) -> Floats:
        """(rows, classes) probabilities. A task of None is one not yet seen."""
        logits = self.decision_function(task, X)[:, None]
        return sigmoid(logits * [-1, 1]) if len(self._labels) == 2 else np.ones(logits.shape)

    def predict(self, task: Task | None, X: ArrayLike) -> NDArray:
        """The likelier label of each row."""
        likelier = self.predict_proba(task, X).argmax(axis=1)
        return self.classes_[likelier]

    def score(self, task: Task | None, X: ArrayLike, y: ArrayLike) -> float:
        """The share of rows whose label is predicted."""
        predicted = self.predict(task, X)
        given = _label_array(y, len(predicted))
        self._labels_with(given)
        return float(np.mean(predicted == given))

    def _targets(self, y: ArrayLike, n_rows: int) -> tuple[Floats, list[Any]]:
        given = _label_array(y, n_rows)
        labels = self._labels_with(given)
        return (given != labels[0]).astype(np.float64), labels

    def _labels_with(self, given: NDArray) -> list[Any]:
        """The known labels and any new one, if they are at most two, and both text or neither."""
        labels = list(dict.fromkeys([*self._labels, *given.tolist()]))
        for label in labels:
            if not isinstance(label, str | int | float) or label != label:
                raise ValueError(f"y holds {label!r}; a label must be text, a number or a bool")
        if len(labels) > 2 or len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"y must keep to two labels of one kind, but they are {labels[:5]}")
        return labels


def _label_array(y: ArrayLike, n_rows: int) -> NDArray:
    labels = np.asarray(y)
    if labels.shape != (n_rows,):
        raise ValueError(f"y must have shape ({n_rows},), not {labels.shape}")
    return labels


def _column_names(X: Any) -> list[Heading] | None:
    """A DataFrame's headings, if each is text or a whole number."""
    names = [int(n) if isinstance(n, Integral) else n for n in getattr(X, "columns", [None])]
    return names if all(isinstance(name, str | int) for name in names) else None
