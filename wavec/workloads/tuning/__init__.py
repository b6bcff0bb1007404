"""Searches a kernel's configurations."""

from wavec.workloads.tuning.journal import Trial
from wavec.workloads.tuning.sweep import Sweep, tune

__all__ = ["Sweep", "Trial", "tune"]
