"""Logs in, tables out, and saved learners back in."""

from fastelrl.io.loading import load
from fastelrl.io.log import Log, count_log, read_log
from fastelrl.io.tables import write_csv

__all__ = ["Log", "count_log", "load", "read_log", "write_csv"]
