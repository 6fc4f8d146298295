"""Agents that learn as they act, and their regret."""
