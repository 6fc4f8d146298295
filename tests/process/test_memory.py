"""Jobs are refused by the memory that the process can have."""

import os
from types import SimpleNamespace

import proclimits
import pytest

import fastelrl as fe
from fastelrl import checks


def test_a_containers_limit_counts_and_not_the_machines_memory(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=2**29))
    checks.require_memory(2**29, "a job that fits")
    with pytest.raises(ValueError, match=r"about 0\.6 GiB .* limited to 0\.5 GiB"):
        fe.PooledMLE(10**6, 10)


def test_the_machines_memory_is_found_without_sysconf_as_on_windows(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: None)
    with pytest.raises(ValueError, match=r"this machine has [\d,.]+ GiB"):
        checks.require_memory(2.0**60, "an exabyte")
