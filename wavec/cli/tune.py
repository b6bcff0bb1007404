import argparse
from pathlib import Path

from wavec.cli import arguments
from wavec.literals import parse_assignment

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_workload(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="tuned",
        metavar="DIR",
        help="for rows and trials; default: tuned",
    )
    summary = "values to try for a constant or an option, in place of the declared ones"
    arguments.add_assignments(parser, "--try", "space", summary, metavar="NAME=A,B")
    arguments.add_workers(parser)


def run(args: argparse.Namespace) -> int:
    from wavec.workloads.tuning import tune
    from wavec.workloads.tuning.journal import describe
    from wavec.workloads.tuning.sweep import JOURNAL
    from wavec.workloads.workers import open_executor

    given = map(parse_assignment, args.space)
    space = {name: values if isinstance(values, tuple) else (values,) for name, values in given}
    with open_executor(args.jobs, args.scheduler) as executor:
        sweep = tune(arguments.request(args, large=True), args.output, space, executor)
    right = [trial for trial in sweep.trials if not trial.fault]
    rejected = sweep.trials[len(right) :]
    print(f"{len(sweep.trials)} candidates: {len(rejected)} rejected, {sweep.resumed} from an earlier sweep")
    for trial in right[:_SHOWN]:
        print(f"  {trial.cost:>12,} {sweep.unit}  {describe(trial.candidate)}")
    for trial in rejected[:_SHOWN]:
        print(f"  rejected {describe(trial.candidate)}: {trial.fault}")
    print(f"Wrote the best to {sweep.row_file}, and every trial to {args.output / JOURNAL}")
    return 0
