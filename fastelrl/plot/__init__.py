"""Matplotlib figures. Each function draws on the Axes it is given, or on new ones."""

from fastelrl.plot.agents import arrows, episode_steps, policy_values
from fastelrl.plot.decisions import gains, plan
from fastelrl.plot.learning import basis, codes, curves
from fastelrl.plot.online import regret

__all__ = [
    "arrows",
    "basis",
    "codes",
    "curves",
    "episode_steps",
    "gains",
    "plan",
    "policy_values",
    "regret",
]
