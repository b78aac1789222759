"""`kernel eval`."""

from __future__ import annotations

import os
import signal
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import anyio
import click
from anyio.abc import TaskStatus

from seamline import Agent, ConfigError, suggest
from seamline.cli import AgentOptions, agent_options, print_json, write
from seamline_evals import _table
from seamline_evals._case import MAX_SAMPLES, Case
from seamline_evals._case_files import read
from seamline_evals._comparison import compare, require_shared
from seamline_evals._evaluate import MAX_CONCURRENCY, evaluate
from seamline_evals._report import Report
from seamline_evals._results import SampleResult

EXAMPLE = Path(__file__).with_name("example") / "cases.yaml"
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("eval")
@click.argument("files", nargs=-1, type=_FILE)
@click.option("--example", is_flag=True, help="Run the small suite that comes with the package, on the local model.")
@click.option("-k", "--only", metavar="TEXT", multiple=True, help="Only cases whose name has this text. Repeatable.")
@click.option("-t", "--tag", "tags", metavar="TAG", multiple=True, help="Only cases with this tag. Repeatable.")
@click.option(
    "-n", "--samples", type=click.IntRange(1, MAX_SAMPLES), help="Run each case this many times, overriding the file."
)
@click.option(
    "-j",
    "--concurrency",
    type=click.IntRange(1, MAX_CONCURRENCY),
    default=4,
    help="How many samples to run at once. Default: 4.",
)
@click.option("--save", type=_FILE, help="Write the report as JSON, which can serve as a baseline.")
@click.option("--junit", type=_FILE, help="Write the report as JUnit XML.")
@click.option("--baseline", type=_FILE, help="Compare with this saved report.")
@click.option("--keep", is_flag=True, help="Use the agent's real journal and memory.")
@agent_options
def eval_command(
    options: AgentOptions,
    files: tuple[Path, ...],
    example: bool,
    only: tuple[str, ...],
    tags: tuple[str, ...],
    samples: int | None,
    concurrency: int,
    save: Path | None,
    junit: Path | None,
    baseline: Path | None,
    keep: bool,
) -> int:
    """Run the cases of YAML, CSV, JSON Lines or Python files, and score them. The agent's tools really run.

    Exits 1 if a case misses its threshold. With --baseline it exits 1 only for a regression or a new case that fails.
    A regression is a case that misses a threshold that its baseline meets, or a fall in the pass rate, of one case or
    of all together, whose 95% interval lies below zero.
    """
    if not (files := (*files, EXAMPLE) if example else files):
        raise click.UsageError("Name a file of cases, or try --example.")
    suites = [read(file) for file in files]
    cases = [case for listed, _ in suites for case in listed if not only or any(text in case.name for text in only)]
    if not cases:
        raise ConfigError(f"No case has {' or '.join(map(repr, only))} in its name. Change -k.")
    if tags:
        cases = _tagged(cases, tags)
    cases = [replace(case, samples=samples or case.samples) for case in cases]
    if before := baseline and Report.load(baseline):
        if before.unfinished:
            raise ConfigError(f"{baseline} is from an interrupted evaluation. Use a whole report as the baseline.")
        require_shared([case.name for case in cases], before)
    _require_writable([path for path in (save, junit) if path], files)
    report, received = _run(_agent(options, {agent for _, agent in suites}), cases, concurrency, keep)
    if report.unfinished:
        _report_interruption(report, save, options.as_json)
        return 128 + received

    comparison = compare(report, before) if before else None
    failed = not report.passed
    if comparison:
        failed = comparison.regressed or any(not case.passed for case in report.cases if case.name in comparison.added)
    if not options.as_json:
        write("\n".join([*_table.results(report), *(_table.changes(comparison) if comparison else ())]))
    if junit:
        report.save_junit(junit, comparison)
    if save and (failed or only or tags) and baseline and save.resolve() == baseline.resolve():
        click.echo("The baseline is left as it was. To accept these results, save them without --baseline.", err=True)
    elif save:
        report.save(save)
    if options.as_json:
        verdict = {"status": "failed" if failed else "passed", "comparison": comparison and asdict(comparison)}
        print_json(report.model_dump(mode="json") | verdict)
    return int(failed)


def _report_interruption(report: Report, save: Path | None, as_json: bool) -> None:
    """It is saved under another name, since a part must not replace a whole report, which may be a baseline."""
    note = f"Interrupted, with {report.unfinished:,} sample(s) unfinished."
    if report.cases and save:
        if save.is_file() or not save.exists():  # unlike /dev/stdout
            save = save.with_name(f"{save.stem}.partial{save.suffix}")
        report.save(save)
        note += f" The others are saved in {save}."
    if as_json:
        print_json(report.model_dump(mode="json") | {"status": "interrupted", "comparison": None})
    elif report.cases:
        write("\n".join(_table.results(report)))
    click.echo(note, err=True)


def _tagged(cases: list[Case], tags: tuple[str, ...]) -> list[Case]:
    known = {tag for case in cases for tag in case.tags}
    for tag in tags:
        if tag not in known:
            raise ConfigError(f"No case has the tag {tag!r:.80}. {suggest(tag, known)}")
    return [case for case in cases if set(case.tags) & set(tags)]


def _require_writable(outputs: list[Path], inputs: tuple[Path, ...]) -> None:
    """Found out before any sample is paid for."""
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if (target := path.resolve()) in taken:
            raise ConfigError(f"{path} is named twice, and would be overwritten. Choose another name.")
        taken.add(target)
        folder = next(parent for parent in target.parents if parent.exists())
        if not (os.access(path, os.W_OK) if path.exists() else folder.is_dir() and os.access(folder, os.W_OK)):
            raise ConfigError(f"Cannot write {path}. Choose another place.")


def _agent(options: AgentOptions, named: set[Agent[Any] | Path | None]) -> Agent[Any]:
    if options.file or options.preset:
        return options.agent()
    if len(named) > 1:
        raise ConfigError("The files are for different agents. Evaluate them one by one, or choose an agent with -f.")
    if isinstance(agent := named.pop(), Agent):
        if options.plugins or options.sets or options.profile or options.env_file:
            raise ConfigError("-p, --set, --profile and --env-file do not apply to an agent made in Python. Add -f.")
        return agent.clone(model=options.model) if options.model else agent
    options.file = str(agent) if agent else None
    return options.agent()


def _run(agent: Agent[Any], cases: list[Case], concurrency: int, keep: bool) -> tuple[Report, int]:
    """The report, and the number of the signal that cut it short, if one did."""
    from tqdm import tqdm  # type: ignore[import-untyped,unused-ignore]

    missed = received = 0

    def advance(case: Case, result: SampleResult) -> None:
        nonlocal missed
        missed += result.outcome != "passed"
        bar.set_postfix_str(f"{missed} not passed", refresh=False)
        bar.update()

    async def obey_signals(stop: anyio.Event, *, task_status: TaskStatus[None]) -> None:
        """Only the first is caught, so a second does not wait for plugins to close."""
        nonlocal received
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            task_status.started()
            received = await anext(signals)
        stop.set()

    async def main() -> Report:
        stop = anyio.Event()
        try:
            async with anyio.create_task_group() as tasks:
                await tasks.start(obey_signals, stop)
                report = await evaluate(agent, cases, concurrency=concurrency, keep=keep, on_sample=advance, stop=stop)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return report

    pause = 0.1 if sys.stderr.isatty() else 10  # a log needs few lines
    with tqdm(total=sum(case.samples for case in cases), unit="sample", file=sys.stderr, mininterval=pause) as bar:
        report = anyio.run(main)
    return report, received
