"""Models, experience and counts."""

from fastelrl.mdp.counts import Counts, count
from fastelrl.mdp.model import MDP
from fastelrl.mdp.recording import record
from fastelrl.mdp.transitions import Transitions

__all__ = ["MDP", "Counts", "Transitions", "count", "record"]
