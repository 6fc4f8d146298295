"""Reading logs, writing tables, saved learners, the command line and experiments."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import fastelrl as fe
from fastelrl.cli import main
from fastelrl.io import count_log, write_csv
from fastelrl.io.features import read_features
from fastelrl.io.options import Options


def random_log(n_rows, n_tasks, n_states, seed=0):
    """Interleaved tasks, labels as text, rewards that all differ, and five successors a state."""
    rng = np.random.default_rng(seed)
    state = rng.integers(n_states, size=n_rows)
    names = np.array([f"state-{number}" for number in range(n_states)], object)
    tasks = np.array([f"task-{number}" for number in range(n_tasks)], object)
    return pd.DataFrame(
        {
            "task": rng.choice(tasks, n_rows),
            "state": names[state],
            "action": rng.choice(np.array(["stay", "go"], object), n_rows),
            "reward": rng.normal(size=n_rows).round(6),
            "next_state": names[(state + rng.integers(5, size=n_rows)) % n_states],
            "terminated": rng.random(n_rows) < 0.1,
        }
    )


class Reading:
    params = ([1_000, 300_000], ["csv", "semicolons", "episodes", "parquet", "frame"])
    param_names = ["rows", "source"]

    def setup(self, n_rows, source):
        frame = random_log(n_rows, 100, 20)
        self.folder = tempfile.TemporaryDirectory()
        self.source = Path(self.folder.name, f"log.{source}")
        if source == "frame":
            self.source = frame
        elif source == "parquet":
            frame.to_parquet(self.source)
        elif source == "semicolons":
            frame.to_csv(self.source, sep=";", decimal=",")
        elif source == "episodes":
            episode = frame["terminated"].shift(fill_value=False).cumsum()
            frame.assign(task=episode % 100, episode=episode, next_state=None).dropna(
                axis=1
            ).to_csv(self.source)
        else:
            frame.to_csv(self.source)

    def time_read_log(self, n_rows, source):
        fe.read_log(self.source)

    def time_count_log(self, n_rows, source):
        count_log(self.source)

    def peakmem_count_log(self, n_rows, source):
        count_log(self.source)


def weekly_log(n_tasks, n_weeks, seed=0):
    """A row for each task and week, and 100 states in two columns. One action is the usual one."""
    rng, n_rows = np.random.default_rng(seed), n_tasks * n_weeks
    stock, price = rng.integers(-1, 2, (2, n_tasks, n_weeks)).cumsum(axis=2).reshape(2, -1) % 10
    order = (stock < 3) != (rng.random(n_rows) < 0.1)
    return pd.DataFrame(
        {
            "task": np.arange(n_tasks).repeat(n_weeks),
            "week": np.tile(pd.date_range("2000-01-03", periods=n_weeks, freq="7D"), n_tasks),
            "stock": stock,
            "price": price + rng.random(n_rows).round(3) / 2,
            "action": np.where(order, "order", "wait"),
            "reward": rng.normal(order * (5 - stock)).round(2),
        }
    )


WEEKLY = {"columns": {"state": ["stock", "price"], "time": "week"}, "bins": {"price": range(1, 10)}}


class WeeklyTables:
    params = ["in order", "day first", "shuffled", "equal bins", "excel"]
    param_names = ["source"]

    def setup(self, source):
        frame = weekly_log(20 if source == "excel" else 1000, 300)
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "log.xlsx" if source == "excel" else "log.csv")
        self.options = WEEKLY | ({"bins": {"price": 10}} if source == "equal bins" else {})
        if source == "excel":
            frame.to_excel(self.path)
        elif source == "shuffled":
            frame.sample(frac=1, random_state=0).to_csv(self.path)
        else:
            frame.to_csv(self.path, date_format="%d/%m/%Y" if source == "day first" else None)

    def time_count_log(self, source):
        count_log(self.path, **self.options)

    def peakmem_count_log(self, source):
        count_log(self.path, **self.options)


class Decisions:
    """40 tasks of 100 states."""

    def setup(self):
        log = count_log(weekly_log(40, 200), **WEEKLY)
        self.learner = fe.BayesianMBELRL(log.n_states, log.n_actions).fit(log.tasks)
        self.report = self.learner.report()
        self.costs = pd.DataFrame(-1.0, pd.MultiIndex.from_tuples(log.states), log.actions)

    def time_report(self):
        self.learner.report()

    def time_policy_table(self):
        self.learner.policy_table()

    def time_rewards_by_label(self):
        self.learner.model(0, rewards=self.costs)

    def time_plot_gains(self):
        fe.plot.gains(self.report, Figure().subplots())

    def time_plot_plan(self):
        fe.plot.plan(self.learner, 0, Figure().subplots(1, 2))


class ManyTasks:
    """Both should take ten times as long for ten times the tasks."""

    params = [400, 4000]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        self.tasks = {
            task: fe.Transitions([1], [0], [1], [0], [True], states=["hub", task], actions=["go"])
            for task in range(n_tasks)
        }
        self.learner = fe.PooledMLE(1, 1).fit(self.tasks)

    def time_fit_with_a_new_label_in_each(self, n_tasks):
        fe.PooledMLE(1, 1).fit(self.tasks)

    def time_replace_each(self, n_tasks):
        for task, rows in self.tasks.items():
            self.learner.partial_fit(task, rows, replace=True)


class Commands:
    params = [10, 300]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        self.folder = tempfile.TemporaryDirectory()
        self.log, self.model = (str(Path(self.folder.name, name)) for name in ("log.csv", "m.npz"))
        random_log(300 * n_tasks, n_tasks, 20).to_csv(self.log)
        self.features = str(Path(self.folder.name, "tasks.csv"))
        sizes = {f"task-{number}": {"size": number} for number in range(n_tasks)}
        pd.DataFrame(sizes).T.rename_axis("task").to_csv(self.features)
        self.time_fit(n_tasks)
        self.learner = fe.load(self.model)
        self.table = self.learner.policy_table()

    def command(self, *arguments):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert main(arguments) == 0

    def time_fit(self, n_tasks):
        self.command("fit", self.log, "--out", self.model)

    def time_fit_with_features(self, n_tasks):
        self.command("fit", self.log, "--tasks", self.features, "--out", f"{self.model}.more")

    def time_assess(self, n_tasks):
        self.command("assess", self.model)

    def time_resume(self, n_tasks):
        self.command("fit", self.log, "--resume", self.model, "--out", f"{self.model}.more")

    def time_policy(self, n_tasks):
        self.command("policy", self.model)

    def time_compare(self, n_tasks):
        self.command("compare", self.log)

    def time_save(self, n_tasks):
        self.learner.save(self.model)

    def time_load(self, n_tasks):
        fe.load(self.model)

    def time_write_csv(self, n_tasks):
        write_csv(self.table, io.StringIO())


class Experiments:
    params = [1, 10]
    param_names = ["repeats"]

    def time_reproduce_mbelrl(self, repeats):
        fe.experiments.reproduce_mbelrl(repeats=repeats, rng=0, progress=False)

    def track_lead_on_chain_at_50_rows(self, repeats):
        chain = fe.experiments.reproduce_mbelrl(repeats=repeats, rng=0, progress=False)["Chain"]
        return chain.lead("MB-ELRL", "Independent MLE")[0][chain.rows.index(50)]


class Plots:
    params = [10, 300]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        log = fe.read_log(random_log(300 * n_tasks, n_tasks, 20))
        self.learner = fe.MBELRL(20, 2, transition_rank=3, reward_rank=3).fit(log.tasks)
        scores = np.random.default_rng(0).random((2, 3, n_tasks))
        self.curves = fe.experiments.Curves(("one", "other"), (50, 200, 1000), scores)

    def time_curves(self, n_tasks):
        fe.plot.curves(self.curves, Figure().subplots())

    def time_basis(self, n_tasks):
        fe.plot.basis(self.learner, Figure().subplots())

    def time_codes(self, n_tasks):
        fe.plot.codes(self.learner, Figure().subplots())


class Periods:
    params = [1_000, 300_000]
    param_names = ["rows"]

    def setup(self, n_rows):
        self.frame = random_log(n_rows, 10, 20).assign(time=np.arange(n_rows))
        self.rows = fe.read_log(self.frame).tasks["task-0"]
        self.counts = count_log(self.frame).tasks["task-0"]

    def time_count_log(self, n_rows):
        count_log(self.frame)

    def peakmem_count_log(self, n_rows):
        count_log(self.frame)

    def time_periods_of_rows(self, n_rows):
        self.rows.periods()

    def time_dense_counts(self, n_rows):
        self.counts.to_dense()

    def time_periods_of_counts(self, n_rows):
        self.counts.periods()


class TaskTable:
    params = [100, 20_000]
    param_names = ["tasks"]

    def setup(self, n_tasks):
        rng, self.folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "tasks.csv")
        table = pd.DataFrame(rng.normal(size=(n_tasks, 8)).round(3)).add_prefix("size ")
        table.assign(region=rng.choice(["north", "south", ""], n_tasks)).to_csv(self.path)

    def time_read(self, n_tasks):
        read_features(self.path, Options())
