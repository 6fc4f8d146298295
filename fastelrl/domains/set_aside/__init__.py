"""Families with columns that are set aside: learners are reported on them, and never tuned."""
