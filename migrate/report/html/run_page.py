"""The report that `run` and `--report` leave. It is made to be passed around, so it holds counts and names, and no key
or value."""

import time
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

from migrate.config.change_plan import ApplicationChange
from migrate.config.playbook import Playbook, Step
from migrate.config.secrets import without_secrets
from migrate.errors import ExitCode, InputError, PausedError, StoppedError
from migrate.formatting import duration, iso_time
from migrate.keyspaces.prices import Prices
from migrate.report.html.charts import throughput
from migrate.report.html.page import environment
from migrate.results.run import RunResult
from migrate.results.status import KeyspaceStatus
from migrate.results.throughput import ThroughputHistory
from migrate.verify.compare import KINDS

_TONES: dict[int | None, str] = {None: "", ExitCode.CLEAN: "clear", ExitCode.NEEDS_ATTENTION: "warning"}


_OUTCOMES: dict[int, tuple[str, str]] = {
    ExitCode.CLEAN: ("clear", "Finished {}"),
    ExitCode.NEEDS_ATTENTION: ("warning", "Finished {}, which needs attention"),
    ExitCode.INTERRUPTED: ("warning", "Interrupted during {}"),
}


class EndedCommand(NamedTuple):
    name: str
    exit_code: int


@dataclass(frozen=True)
class Account:
    """It covers a `run` if it has a `result`, one `command` if it has that, and otherwise only the saved state."""

    playbook: Playbook | None
    target: str | None
    result: RunResult | None
    error: BaseException | None  # that ended the run
    status: KeyspaceStatus
    timeline: ThroughputHistory
    prices: Prices | None
    changes: list[ApplicationChange]
    command: EndedCommand | None = None


class Verdict(NamedTuple):
    tone: str
    title: str
    detail: str
    exit_code: int | None


def render_run(account: Account) -> str:
    result, tables, ended = account.result, account.status.tables, time.time()
    began, rates = account.timeline.began_at, account.timeline.rates()
    spans = {account.command.name: (0.0, ended - began)} if account.command else {}
    if result:
        spans = {step: (at - began, result.ended_at.get(step, ended) - began) for step, at in result.began_at.items()}
    verified = [each.verified for each in tables if each.verified]
    return (
        environment()
        .get_template("run.html")
        .render(
            **vars(account),
            verdict=_verdict_on_run(account, result) if result else _verdict_on_state(account),
            tones={step: _TONES.get(result.codes.get(step), "blocker") for step in result.steps} if result else {},
            spans=spans,
            writes=throughput(rates, "write_units", spans),
            reads=throughput(rates, "rows", spans),
            copied=sum((each.copy.counts for each in tables), Counter[str]()),
            differences=sum(each[kind] for each in verified for kind in KINDS),
            verified_tables=sum(each["complete"] for each in verified),
            synced=result and result.results.get(Step.SYNC),
            unchecked=_unchecked(result) if result else [],
            began=began,
            ended=ended,
            release=version("keyspaces-migrate"),
            iso_time=iso_time,
            duration=duration,
        )
    )


def _verdict_on_state(account: Account) -> Verdict:
    if command := account.command:
        tone, title = _OUTCOMES.get(command.exit_code, ("blocker", "Could not finish {}"))
        detail = "The command's output has its result. The tables below show the whole migration."
        return Verdict(tone, title.format(command.name), detail, command.exit_code)
    status = account.status
    if status.last_error or status.stalls or any(each.record.problem for each in status.tables):
        return Verdict("warning", "Needs attention", "The output of `status` gives the cause.", None)
    title = "Running" if status.progress else "Nothing is running"
    return Verdict("", title, "This is the saved state of the migration. No cluster was asked.", None)


def _verdict_on_run(account: Account, result: RunResult) -> Verdict:
    """An error met while rows move is left to the command's output, since it can name one."""
    error = account.error
    last = next(reversed(result.began_at), result.steps[0])
    said = without_secrets(account.playbook.conceal(str(error)) if account.playbook else str(error))
    match error:
        case PausedError():
            return Verdict("warning", f"Paused during {last}", said, error.exit_code)
        case StoppedError() | KeyboardInterrupt():
            detail = "Progress is saved, and the same command carries on."
            return Verdict("warning", f"Interrupted during {last}", detail, ExitCode.INTERRUPTED)
        case InputError():
            return Verdict("blocker", f"Could not finish {last}", said, error.exit_code)
    code = ExitCode.INCOMPLETE if error else result.exit_code
    if code > ExitCode.NEEDS_ATTENTION or not result.codes.keys() >= set(result.steps):
        return Verdict("blocker", f"Could not finish {last}", "The command's output gives the cause.", code)
    if flagged := [step for step, each in result.codes.items() if each]:
        detail = f"Something needs a person in: {', '.join(flagged)}. The command's output has the details."
        return Verdict("warning", "Finished, and needs attention", detail, code)
    if Step.VERIFY in result.steps:
        return Verdict("clear", "Finished and verified", "Every step is clean, and the two sides match.", code)
    return Verdict("clear", "Finished", "Every step is clean. None of them compares the two sides.", code)


def _unchecked(result: RunResult) -> list[str]:
    if not (verified := result.results.get(Step.VERIFY)):
        return []
    gaps = [f"{check.name}: not checked: {text}" for check in verified.tables for text in check.not_checked]
    return gaps + [f"{name}: {why}" for name, why in verified.ageing.items()]
