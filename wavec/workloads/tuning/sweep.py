"""Checks and measures every candidate."""

import itertools
import math
import statistics
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from wavec.driver.identity import identity, sha256
from wavec.driver.units import split_options
from wavec.errors import CompileError, Error, KernelFault, Unsupported
from wavec.files import make_folder
from wavec.profiler.launches import estimate
from wavec.runtime.hip import devices
from wavec.runtime.selection import current, use
from wavec.runtime.timing import time_launches
from wavec.usage import UsageError
from wavec.workloads.base import Workload
from wavec.workloads.compiling import checked_target
from wavec.workloads.single import KernelWorkload
from wavec.workloads.tuning.journal import Journal, Trial, describe
from wavec.workloads.tuning.subjects import Space, Subject, subject_for
from wavec.workloads.workers import run_jobs
from wavec.workloads.workload import Request

JOURNAL = "trials.jsonl"
MAX_CANDIDATES = 10_000


class Sweep(NamedTuple):
    trials: list[Trial]  # the best first, and those with a fault last
    unit: str  # of their costs
    resumed: int  # how many came from the journal
    row_file: Path


class _Job(NamedTuple):
    candidate: Mapping[str, Any]
    checked: Request
    timed: Request
    baseline: Mapping[str, Any]  # the candidate to agree with, if the kernel has no reference
    modelled: bool


def tune(
    request: Request | str, folder: Path | str, space: Space | None = None, executor: Executor | None = None
) -> Sweep:
    """Writes the best right configuration as a row below `folder`. `space` adds to the declared one.

    Candidates are timed on a GPU of the target's kind if there is one, else on the timing model.
    """
    request, folder = Request(request) if isinstance(request, str) else request, Path(folder)
    target = checked_target(request.target)
    subject = subject_for(request, target)
    candidates = _candidates(subject.searched(space or {}))
    number = devices.for_backend(current().backend, target, "tune")
    gpu = None if number is None else devices.device(number)
    make_folder(folder)
    unit = "microseconds" if gpu else "modelled microseconds"
    measure = identity().digest, split_options({})[0], gpu and gpu[1:], unit
    journal = Journal(folder / JOURNAL, sha256(ascii((subject.timed, subject.contents, measure)).encode()))
    jobs = [
        _Job(candidate, subject.checked, subject.timed, candidates[0], modelled=gpu is None)
        for candidate in candidates
        if journal.find(candidate) is None
    ]
    run_jobs(_try, jobs, executor, "Tuning", lambda _, trial: journal.add(trial))
    trials = [_timed(trial, subject, journal) for trial in filter(None, map(journal.find, candidates))]
    trials.sort(key=lambda trial: math.inf if trial.cost is None else trial.cost)
    if trials[0].fault:
        faults = [f"  {describe(trial.candidate)}: {trial.fault}" for trial in trials[:5]]
        raise Error("\n".join([f"none of the {len(trials)} candidates is right; the first are", *faults]))
    return Sweep(trials, unit, len(candidates) - len(jobs), subject.write_row(folder, trials[0].candidate))


def _candidates(space: Space) -> list[dict[str, Any]]:
    count = math.prod(map(len, space.values()))
    if not (space and count):
        raise UsageError("there is nothing to search: declare tuning= on the kernel, or give --try NAME=A,B")
    if count > MAX_CANDIDATES:
        raise UsageError(f"{count:,} candidates are over the limit of {MAX_CANDIDATES:,}: fix some with -D")
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]


def _open(request: Request, candidate: Mapping[str, Any]) -> Workload:
    return replace(request, defines={**request.defines, **candidate}).open()


def _try(job: _Job) -> Trial:
    """Runs in a worker. A failure of the machine is no verdict on the candidate, so it stops the sweep."""
    try:
        with use("emulator" if job.modelled else None, progress=False):
            if mismatches := _mismatches(job):
                return Trial(job.candidate, fault=f"wrong result in {mismatches[0]}")
            launches = _open(job.timed, job.candidate).launches()
            cost = round(sum(each.microseconds for each in estimate(launches)), 3) if job.modelled else None
    except UsageError:
        raise
    except (CompileError, KernelFault, Unsupported) as error:
        return Trial(job.candidate, fault=str(error).partition("\n")[0])
    return Trial(job.candidate, cost)


def _mismatches(job: _Job) -> list[str]:
    workload = _open(job.checked, job.candidate)
    outcome = workload.run()
    mismatches = workload.mismatches(outcome)
    if mismatches is None and isinstance(workload, KernelWorkload):
        return workload.differences(outcome, _open(job.checked, job.baseline).run().arrays)
    return mismatches or []


def _timed(trial: Trial, subject: Subject, journal: Journal) -> Trial:
    """Candidates take the GPU one at a time, once the workers have left it."""
    if trial.cost is None and trial.fault is None:
        timing = time_launches(_open(subject.timed, trial.candidate).launches())
        trial = trial._replace(cost=round(statistics.median(timing.totals), 2))
        journal.add(trial)
    return trial
