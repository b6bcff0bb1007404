"""Runs cases that may crash or hang, each in a forked process, and keeps their results in a journal."""

import json
import os
import resource
import signal
import sys
import traceback
from pathlib import Path


class Journal:
    """One JSON object for each line. A later line for the same case replaces an earlier one."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.results = {result["case"]: result for result in map(json.loads, lines)}

    def add(self, case, result):
        self.results[case] = {"case": case, **result}
        with self.path.open("a") as file:
            file.write(json.dumps(self.results[case]) + "\n")
        return self.results[case]


def run_isolated(function, cpu_seconds=1_000_000):
    """The dictionary that `function` returns, with its CPU `seconds`. A crash or time-out is an `outcome`."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.alarm(20 * cpu_seconds)  # for a deadlock, which uses no CPU time
            try:
                result = function()
            except Exception:
                result = {"outcome": "failed", "detail": traceback.format_exc()}
            os.write(writer, json.dumps(result).encode() + b"\n")
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.readline()
    _, status, usage = os.wait4(child, 0)
    timed_out = os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGXCPU, signal.SIGALRM)
    ended = {"outcome": "timed out" if timed_out else "crashed", "detail": f"wait status {status}"}
    return (json.loads(answer) if answer else ended) | {"seconds": round(usage.ru_utime + usage.ru_stime, 2)}
