"""What a Bayesian learner keeps of its tasks besides their counts: timelines and features."""

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import betaln, softmax

from fastelrl import checks
from fastelrl.atomic import Step, commit
from fastelrl.checks import Flags, Floats
from fastelrl.lifelong.bayesian.checkpoint import Checkpoint, Progress
from fastelrl.lifelong.bayesian.constants import FEW_TASKS, ONLINE_GROWTH, SETTLED_GROWTH
from fastelrl.lifelong.bayesian.features import Features, FeatureTable, matched, read_features
from fastelrl.lifelong.bayesian.posterior import Posterior
from fastelrl.lifelong.bayesian.snapshot import Snapshot
from fastelrl.lifelong.bayesian.timeline import Timeline, pack_timelines, unpack_timelines
from fastelrl.lifelong.count_store import NO_CELLS
from fastelrl.lifelong.intake import Experience, has_rewards
from fastelrl.lifelong.learner import Learner
from fastelrl.mdp.counts import Cells, recode
from fastelrl.storage import State
from fastelrl.tasks import Task, known_task

if TYPE_CHECKING:
    import pandas as pd

_NO_ROWS = Timeline(NO_CELLS)


class Streaming(Learner):
    """Gives each task's posterior, from the basis at the checkpoint that suits it."""

    _max_rank = 0

    def _start_streaming(self) -> None:
        self._timelines: dict[Task, Timeline] = {}
        self._features: dict[Task, Features] = {}
        self._progress = Progress()
        self._latest: Task | None = None
        self._online = self._settled = self._present = self._mark(self._progress)

    # Features

    def set_features(self, features: FeatureTable) -> Self:
        """Says what is known of tasks besides their rows, which matters most where those are few.

        A task that is not known yet is added, with no rows. Features that a task already has stay,
        unless they are given anew. They also stay through `fit`.

        Args:
            features: `{task: {name: value}}`, or a DataFrame indexed by task. Values are numbers in
                any unit, dates or labels. None or NaN is a missing value.
        """
        given = read_features(features)
        with self._lock:
            given = matched(given, self._timelines)
            merged = {task: self._features.get(task, {}) | own for task, own in given.items()}
            merged = {
                t: {k: v for k, v in own.items() if v is not None} for t, own in merged.items()
            }
            new = [task for task in merged if task not in self._timelines]
            steps: list[Step] = [
                partial(self._store.cells.update, dict.fromkeys(new, NO_CELLS)),
                partial(self._timelines.update, dict.fromkeys(new, _NO_ROWS)),
                partial(self._features.update, merged),
            ]
            for checkpoint in (self._online, self._settled, self._present):
                if checkpoint.snapshot and any(t in checkpoint.snapshot.numbers for t in merged):
                    steps.append(partial(setattr, checkpoint.snapshot, "regression", None))
            commit(steps)
        return self

    @property
    def features(self) -> dict[Task, Features]:
        """A copy of what `set_features` was given, without the missing values."""
        with self._lock:
            return {task: dict(own) for task, own in self._features.items()}

    def feature_relevance(self) -> "pd.DataFrame":
        """Which features matter: a row for each, the most telling first.

        Returns:
            feature: Its name.
            share: Of the variance between the tasks' models, what it explains. It is 0 for a
                feature that is not used, as the rows do not show that it adds to the others.
        """
        import pandas as pd

        with self._lock:
            shares = dict.fromkeys(sorted({k for own in self._features.values() for k in own}), 0.0)
            if snapshot := self._snapshot(self._settled):
                shares |= snapshot.regressed(self._features).shares()
        return pd.DataFrame(
            sorted(shares.items(), key=lambda x: -x[1]), columns=["feature", "share"]
        )

    # Which task rows are from

    def changes(self, task: Task) -> list[int]:
        """For each change found in the task, the number of its rows before it.

        Its model, plan and practice rest on the rows since the last. Those before teach the basis.
        Later rows may move a recent change, or withdraw it.
        """
        with self._lock:
            timeline = self._timelines[task := known_task(task, self._timelines)]
            snapshot = self._snapshot_for(task) if len(timeline.periods) > 1 else None
            return list((snapshot.regimes(task, timeline) if snapshot else timeline).changes)

    def identify(
        self, rows: Experience, *, chance_new: float | None = None
    ) -> dict[Task | None, float]:
        """The posterior chance that these rows are each task's, and under None a new task's.

        Nothing is learned. Which actions the rows take is no evidence, and rows with a label that
        the learner lacks are left out.

        Args:
            chance_new: The prior chance of a new task; by default, that of each known one.
        """
        if chance_new is not None:
            chance_new = checks.real_number("chance_new", chance_new, 0, 1)
        with self._lock:
            cells, n_tasks = self._known_cells(rows), len(self._timelines)
            priors = np.ones(n_tasks + 1)
            if chance_new is not None and n_tasks:
                priors[:-1], priors[-1] = (1 - chance_new) / n_tasks, chance_new
            snapshot = self._snapshot(self._settled)
            if snapshot and not all(map(snapshot.layout.basis.covers, self._newer_cells())):
                snapshot = self._snapshot(self._present)
            evidence = np.log(priors, out=np.full(len(priors), -np.inf), where=priors > 0)
            if snapshot:
                covered = snapshot.layout.basis.covered(cells)
                evidence += snapshot.evidence(cells[covered], self._timelines, self._features)
                evidence += self._novelty_evidence(cells["count"], ~covered)
            return dict(zip([*self._timelines, None], softmax(evidence).tolist(), strict=True))

    def _novelty_evidence(self, counts: Floats, is_novel: Flags) -> Floats | float:
        """Of a kind of row that no task has had, such as an ending, under Jeffreys' prior."""
        if not is_novel.any():
            return 0
        usual = 0.5 + np.array([*(t.cells["count"].sum() for t in self._timelines.values()), 0])
        novel = 0.5 + counts[is_novel].sum()
        return betaln(novel, usual + counts[~is_novel].sum()) - betaln(0.5, usual)

    def _known_cells(self, rows: Experience) -> Cells:
        coding, cells = self._coding.admit(rows, self._store.slots.n_slots > 0)
        if len(cells) and self._has_rewards and not has_rewards(rows):
            raise ValueError("these rows have no rewards, but the learner's rows had them")
        state, action = np.divmod(cells["pair"], coding.n_actions)
        known = (np.maximum(state, cells["outcome"]) < self.n_states) & (action < self.n_actions)
        return self._renumbered(cells[known], coding.n_actions)

    def _newer_cells(self) -> list[Cells]:
        return [self._timelines[task].cells for task in self._settled.earlier]

    def _renumbered(self, cells: Cells, n_actions: int) -> Cells:
        """From pairs that are numbered for `n_actions` actions."""
        codes = np.arange(self.n_states), np.arange(n_actions)
        return recode(cells, n_actions, *codes, self.n_actions)

    def _current_cells(self, task: Task) -> Cells:
        timeline = self._timelines[task]
        snapshot = self._snapshot_for(task) if len(timeline.periods) > 1 else None
        return (snapshot.regimes(task, timeline) if snapshot else timeline.regimes()).current

    # Posteriors

    def _posterior(
        self, task: Task | None, checkpoint: Checkpoint | None = None
    ) -> Posterior | None:
        """None while no task has any rows."""
        snapshot = self._snapshot_for(task, checkpoint)
        timeline = _NO_ROWS if task is None else self._timelines[task]
        return snapshot.posterior(task, timeline, self._features) if snapshot else None

    def _snapshot_for(
        self, task: Task | None, checkpoint: Checkpoint | None = None
    ) -> Snapshot | None:
        if checkpoint is None:
            checkpoint = self._online if task is None or task == self._latest else self._settled
        snapshot = self._snapshot(checkpoint)
        if snapshot and task in checkpoint.earlier:
            timeline = self._timelines[task]
            # Among few tasks, one more changes the basis too much to wait for a checkpoint.
            if not snapshot.layout.basis.covers(timeline.cells) or (
                len(snapshot.numbers) < FEW_TASKS and snapshot.has_missed_a_change(task, timeline)
            ):
                return self._snapshot(self._present)
        return snapshot

    def _snapshot(self, checkpoint: Checkpoint) -> Snapshot | None:
        if checkpoint.snapshot is None:
            then = self._timelines | checkpoint.earlier
            if with_rows := {task: each for task, each in then.items() if len(each.cells)}:
                settings = checkpoint.coding, self.has_rewards, self._max_rank
                checkpoint.snapshot = Snapshot(with_rows, *settings)
        return checkpoint.snapshot

    # Updates

    def _mark(self, progress: Progress) -> Checkpoint:
        return Checkpoint(progress, self._coding, self._store.episodic)

    def _prepare(
        self, task: Task, cells: Cells, batch: Cells, experience: Experience, replace: bool
    ) -> list[Step]:
        store, online, settled = self._store, self._online, self._settled
        old, periods = self._timelines.get(task, _NO_ROWS), experience.periods()
        batches = [batch] if len(periods) < 2 else [self._coding.admit(p, True)[1] for p in periods]
        timeline = (_NO_ROWS if replace else old).extended(cells, batches, self._coding)
        progress = self._progress.after(old.cells, cells, store.slots.n_slots)
        present = self._mark(progress)
        void = replace and any(len(each.earlier.get(task, old).cells) for each in (online, settled))
        void |= online.coding is not self._coding or online.episodic != store.episodic
        if void or progress.has_outgrown(online.progress, ONLINE_GROWTH):
            online = settled = present
        elif progress.has_outgrown(settled.progress, SETTLED_GROWTH):
            settled = present
        changes = {"_online": online, "_settled": settled, "_present": present}
        older = [each for each in (online, settled) if each is not present]
        return [
            *(partial(each.earlier.setdefault, task, old) for each in older),
            partial(self._timelines.__setitem__, task, timeline),
            partial(vars(self).update, changes, _progress=progress, _latest=task),
        ]

    def _rebuild(self) -> None:
        if (n_actions := self._online.coding.n_actions) != self.n_actions:
            renumbered = partial(self._renumbered, n_actions=n_actions)
            self._timelines = {t: each.recoded(renumbered) for t, each in self._timelines.items()}

    def _carry_over(self, fresh: Self) -> None:
        fresh.set_features(self.features)

    def _finish_fit(self) -> None:
        self._online = self._settled = self._present = self._mark(self._progress)

    # Saving

    def _learned_state(self) -> State:
        checkpoints = [each.state() for each in dict.fromkeys([self._online, self._settled])]
        return {
            "progress": self._progress,
            "latest": self._latest,
            "checkpoints": checkpoints,
            "features": [(task, list(own.items())) for task, own in self._features.items()],
            **pack_timelines(self._timelines),
        }

    def _restore_learned(self, state: State) -> None:
        store, coding = self._store, self._coding
        saved = [Checkpoint.restore(each, store, coding) for each in state["checkpoints"]]
        self._progress = Progress(*map(float, state["progress"]))
        self._online, self._settled, self._present = saved[0], saved[-1], self._mark(self._progress)
        self._latest = self._known(state["latest"])
        self._timelines = unpack_timelines(state, store.cells, coding)
        features: dict[Any, Any] = {
            self._known(t): dict(own) for t, own in state.get("features", ())
        }
        self.set_features(features)
