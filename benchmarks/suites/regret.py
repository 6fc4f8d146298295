"""Online experiments: `regret`, its baselines and its plot."""

from matplotlib.figure import Figure

import fastelrl as fe

AGENTS = {
    "PSRL": fe.experiments.PSRL,
    "UCRL2B": fe.experiments.UCRL2B,
    "QLearner": fe.QLearner,
    "IndependentMLE": fe.IndependentMLE,
}


class Regret:
    params = [list(AGENTS), ["river", "windy"], [None, 50]]
    param_names = ["agent", "world", "max_steps"]

    def setup(self, agent, world, max_steps):
        self.tasks = fe.domains.river_swim() if world == "river" else fe.domains.windy
        self.track_regret(agent, world, max_steps)

    def time_regret(self, agent, world, max_steps):
        self.track_regret(agent, world, max_steps)

    def track_regret(self, agent, world, max_steps):
        settings = {"max_steps": max_steps, "repeats": 2, "rng": 0}
        return fe.experiments.regret([AGENTS[agent]], self.tasks, 5000, **settings).mean[0, -1]


class Plot:
    def setup(self):
        self.found = fe.experiments.regret([fe.QLearner], fe.domains.chain, 200, n_tasks=10, rng=0)

    def time_plot(self):
        fe.plot.regret(self.found, Figure().subplots())
