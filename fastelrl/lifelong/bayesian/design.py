"""A part's effects as numbers: each slot's keys and values."""

from collections.abc import Iterable

import numpy as np

from fastelrl._kernels.effects import Columns
from fastelrl.checks import Floats
from fastelrl.lifelong.bayesian.constants import DEPARTURE_KEYS, LARGE_KEYS
from fastelrl.lifelong.bayesian.effects import FINEST, OPTION, Effect, Variables
from fastelrl.lifelong.bayesian.indexing import Places, find, run_starts
from fastelrl.lifelong.bayesian.steps import Steps, Variable


class Design:
    """Of the slots that have rows. Effects that these slots cannot tell apart are kept once.

    Attributes:
        starts: Where each context's slots start.
        sizes: Each effect's number of keys.
        is_simple: Whether an effect has at most two variables. Tasks differ only in those.
    """

    def __init__(self, steps: Steps, effects: Iterable[Effect], n_rows: Floats) -> None:
        self.starts = run_starts(steps.context)
        self.context_of = np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))
        self._weights = (n_rows + 0.1) / (n_rows + 0.1).sum()
        self._standards: dict[Variable, tuple[float, float]] = {}
        self._known: dict[Variables, Places] = {}
        key_rows: dict[Variables, int] = {}
        value_rows: dict[Variables, int] = {}
        partitions: dict[int, int] = {}
        keys: list[np.ndarray] = []
        values: list[np.ndarray] = []
        kept: dict[tuple[int, int], Effect] = {}
        for effect in (*FINEST, *effects):
            key, slope, role = effect
            if any(steps.is_too_fine(variable) for variable in key + slope):
                continue
            if key not in key_rows:
                known, first, codes = np.unique(steps.key(key), True, True)
                partition = hash(first[codes].tobytes())
                if effect in FINEST or partition not in partitions:
                    # In a large table, keys of a slot or two add little to the finest effects.
                    is_kept = effect in FINEST or len(known) <= max(LARGE_KEYS, len(codes) // 3)
                    partitions[partition] = len(keys) if is_kept else -1
                    if is_kept:
                        self._known[key] = known
                        keys.append(codes.astype(np.int32))
                key_rows[key] = partitions[partition]
            if slope not in value_rows:
                value = self._value(steps, slope)
                value_rows[slope] = len(values) if value.any() else -1
                values += [value] * bool(value.any())
            if min(rows := (key_rows[key], value_rows[slope])) >= 0:
                first_found = kept.setdefault(rows, Effect(list(self._known)[rows[0]], slope))
                kept[rows] = first_found._replace(role=first_found.role or role)
        self.effects = list(kept.values())
        self._key_of, self._value_of = np.array(list(kept)).T
        steps.forget()
        del self._weights
        self._keys, self._values = np.column_stack(keys), np.column_stack(values)
        self.sizes = np.array([len(self._known[effect.key]) for effect in self.effects])
        small = (self.sizes <= DEPARTURE_KEYS) & (np.arange(len(kept)) >= len(FINEST))
        self.is_core, self.is_modifier = (
            small & [effect.role == role for effect in self.effects]
            for role in ("core", "modifier")
        )
        self.is_simple = np.array(
            [len({*key, *slope} - {OPTION}) <= 2 for key, slope, _ in self.effects]
        )

    def columns(self, effects: Places) -> Columns:
        """The design matrix of these effects."""
        offsets = np.zeros(len(effects) + 1, np.intp)
        self.sizes[effects].cumsum(out=offsets[1:])
        rows = self._key_of[effects], self._value_of[effects]
        return Columns(self._keys, self._values, *rows, offsets)

    def entries(self, effect: int) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's key and value."""
        return self._keys[:, self._key_of[effect]], self._values[:, self._value_of[effect]]

    def entries_of(self, steps: Steps, effect: int) -> tuple[np.ndarray, np.ndarray]:
        """The same for other slots. Keys that have no rows are numbered after those that have."""
        key, slope, _ = self.effects[effect]
        raw, known = steps.key(key), self._known[key]
        codes = find(known, raw)
        codes[codes < 0] = len(known) + np.unique(raw[codes < 0], return_inverse=True)[1]
        return codes, self._value(steps, slope)

    def _value(self, steps: Steps, slope: Variables) -> np.ndarray:
        value = np.ones(len(steps.state))
        for variable in slope:
            raw = steps[variable][0]
            if variable not in self._standards:
                mean = self._weights @ raw
                spread = np.sqrt(self._weights @ (raw - mean) ** 2)
                self._standards[variable] = mean, 1 / spread if spread > 1e-6 else 0
            mean, scale = self._standards[variable]
            value *= (raw - mean) * scale
        return value.astype(np.float32)
