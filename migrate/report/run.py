"""The result of `run`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from migrate.config.playbook import Step
from migrate.errors import ExitCode
from migrate.report.assess import show_assess
from migrate.report.check import show_check
from migrate.report.console import say
from migrate.report.copy import show_copy
from migrate.report.create import show_create
from migrate.report.outcomes import worst
from migrate.report.sample import show_sample
from migrate.report.sync import show_sync
from migrate.report.verify import show_verify

_SHOW: dict[Step, Callable[[Any], None]] = {
    Step.ASSESS: show_assess,
    Step.SAMPLE: show_sample,
    Step.CHECK: show_check,
    Step.CREATE: show_create,
    Step.COPY: show_copy,
    Step.SYNC: show_sync,
    Step.VERIFY: show_verify,
}
_VERDICTS = {ExitCode.CLEAN: "clean", ExitCode.NEEDS_ATTENTION: "needs attention"}


class StepResult(Protocol):
    @property
    def exit_code(self) -> int: ...

    def to_json(self) -> Mapping[str, Any]: ...


@dataclass
class RunResult:
    steps: tuple[Step, ...]
    dry_run: bool
    results: dict[Step, Any] = field(default_factory=dict)  # of the steps that ran; the last, if one ran twice
    codes: dict[Step, int] = field(default_factory=dict)  # also of those that an interrupted run had finished

    @property
    def exit_code(self) -> ExitCode:
        return worst(self.codes.values())

    @property
    def errors(self) -> list[object]:
        return [error for result in self.results.values() for error in getattr(result, "errors", ())]

    def to_json(self) -> dict[str, Any]:
        steps = [{"name": step, "exit_code": self.codes.get(step)} for step in dict.fromkeys(self.steps)]
        return {
            "dry_run": self.dry_run,
            "steps": steps,
            **{step: each.to_json() for step, each in self.results.items()},
        }


def show_step(step: Step, result: StepResult) -> None:
    say(f"== {step} ==", "bold")
    _SHOW[step](result)
    say()


def show_run(result: RunResult) -> None:
    def verdict(step: Step) -> str:
        if step not in result.codes:
            return "would run" if result.dry_run else "not run"
        return _VERDICTS.get(ExitCode(result.codes[step]), "could not finish")

    ending = " Nothing was changed on either cluster." if result.dry_run else ""
    say(f"{'; '.join(f'{step}: {verdict(step)}' for step in dict.fromkeys(result.steps))}.{ending}", "bold")
