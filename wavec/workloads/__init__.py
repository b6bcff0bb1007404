"""From a SOURCE to what can be compiled, run, timed, tuned or built."""

from wavec.workloads.base import Outcome, Workload
from wavec.workloads.workload import Request

__all__ = ["Outcome", "Request", "Workload"]
