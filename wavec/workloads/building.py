"""Compiles the library's registries ahead of time into a bundle."""

import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wavec.driver import bundle
from wavec.driver.identity import PACKAGE, identity, installed_version, sha256
from wavec.driver.units import split_options
from wavec.emitters.link import assemble
from wavec.errors import CompileError
from wavec.files import make_folder, write_atomically
from wavec.plans.registry import Registry
from wavec.plans.stages import KernelStage
from wavec.targets import TARGET_NAMES
from wavec.usage import UsageError
from wavec.workloads.cases import row_cases
from wavec.workloads.compiling import checked_target
from wavec.workloads.library import kernel_stages, stage_program
from wavec.workloads.workers import run_jobs


class _Job(NamedTuple):
    stage: KernelStage
    target: str
    entry: str
    file: str


def build(
    folder: Path | str,
    targets: Sequence[str] = TARGET_NAMES,
    only: Collection[str] = (),
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Writes a bundle, and returns its manifest. `only` names registries; by default it takes them all."""
    folder, targets = Path(folder), sorted(set(map(checked_target, targets)))
    earlier = _earlier_files(folder)
    cases = [(target, registry, case) for target in targets for registry, case in row_cases(target)]
    names = sorted({registry.name for _, registry, _ in cases})
    if unknown := set(only).difference(names):
        raise UsageError(f"there is no registry {min(unknown)}; there are {', '.join(names)}")
    stages = [
        (target, stage)
        for target, registry, case in cases
        if not only or registry.name in only
        for stage in kernel_stages(case, target)
    ]
    jobs = {job.file: job for job in (_job(stage, target) for target, stage in stages)}
    built: dict[str, tuple[bytes, bundle.Entry]] = {}
    run_jobs(_compile, list(jobs.values()), executor, "Compiling", lambda job, b: built.update({job.file: b}))

    programs: dict[str, bundle.Entry] = {}
    for name, job in sorted(jobs.items()):
        hsaco, entry = built[name]
        programs.setdefault(job.entry, entry).files.append(name)
        make_folder((folder / name).parent)
        write_atomically(folder / name, hsaco)
    registries = {(target, stage.row.registry) for target, stage in stages if stage.row}
    files = [*jobs, *_write_registries(folder, registries)]
    manifest = {
        "version": bundle.VERSION,
        "compiler": {"wavec": installed_version("wavec"), **identity().tools, "digest": identity().digest},
        "sources": identity().sources,
        "files": {name: sha256((folder / name).read_bytes()) for name in files},
        "programs": {key: entry._asdict() for key, entry in programs.items()},
    }
    write_atomically(
        folder / bundle.MANIFEST, json.dumps(manifest, indent=1, sort_keys=True).encode() + b"\n"
    )
    for name, digest in earlier.items():
        with suppress(OSError):
            if name not in files and sha256((folder / name).read_bytes()) == digest:
                (folder / name).unlink()
    return manifest


def _earlier_files(folder: Path) -> dict[str, str]:
    """The hashes of what an earlier build wrote here. Nothing else is ever replaced or removed."""
    try:
        files = json.loads((folder / bundle.MANIFEST).read_bytes())["files"]
        return {
            name: files[name] for name in files if (folder / name).resolve().is_relative_to(folder.resolve())
        }
    except (OSError, ValueError, KeyError, TypeError):
        if taken := [name for name in (bundle.MANIFEST, bundle.REGISTRIES) if (folder / name).exists()]:
            raise UsageError(
                f"{folder / taken[0]} is not part of a bundle: build into another folder"
            ) from None
    return {}


def _job(stage: KernelStage, target: str) -> _Job:
    options, constants = split_options(stage.constants)
    entry = bundle.entry_key(stage.kernel, target, constants, options)
    digest = sha256(repr((entry, stage_program(stage, target).usual_classes)).encode())
    file = f"{target}/{stage.kernel.partition(':')[2]}-{digest[:16]}.hsaco"
    return _Job(stage, target, entry, file)


def _compile(job: _Job) -> tuple[bytes, bundle.Entry]:
    program = stage_program(job.stage, job.target)
    try:
        asm = program.asm
    except CompileError as error:
        raise CompileError(f"{error.message}\nwhile building {job.stage}", error.location) from error
    # Relative paths in the line table make the bytes the same wherever wavec is installed.
    hsaco = assemble(asm.replace(f'"{PACKAGE}/', '"wavec/'), job.target)
    return hsaco, bundle.Entry(list(program.parameters), dict(program.defaults), files=[])


def _write_registries(folder: Path, registries: Collection[tuple[str, Registry]]) -> Iterator[str]:
    for target, registry in registries:
        path = registry.path(target, folder / bundle.REGISTRIES)
        registry.write(path, [row.values for row in registry.rows(target)])
        yield path.relative_to(folder).as_posix()
