"""One line of a soak's result."""

from dataclasses import dataclass, field

from benchmarks.soak.compare import Comparison


@dataclass(frozen=True)
class Measured:
    scenario: str
    step: str
    counts: dict[str, int]
    wrong: int = 0
    examples: list[str] = field(default_factory=list)


def independent_read(scenario: str, step: str, found: Comparison) -> Measured:
    return Measured(scenario, step, {"rows": found.rows}, found.differences, found.examples)
