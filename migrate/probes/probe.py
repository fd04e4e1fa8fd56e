"""A probe is one expectation about the target, with the way to test it. The functions here build the common kinds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from string import Template
from typing import Any

from migrate.cluster.channel import RefusedError
from migrate.cluster.health import Check, Status
from migrate.probes.client import DEFAULT_COLUMNS, ProbeClient
from migrate.wire.messages import ErrorCode, RequestError

ACCEPTED, REFUSED = "accepted", "refused"
DOCUMENTED, UNCONFIRMED = "documented", "unconfirmed"


@dataclass(frozen=True)
class Probe:
    """`observe` runs the experiment, and returns a value to compare with `expected`, or None if it was inconclusive.

    `basis` says whether AWS documents the expectation. A surprise is a failure if it does, and otherwise a warning.
    """

    name: str
    expected: object
    observe: Callable[[ProbeClient], object]
    rule: str | None = None  # the id of the rule that it tries, if `assess` or `audit` has one
    basis: str = DOCUMENTED
    consequence: str = ""  # what it means for a migration if the endpoint behaves differently
    # Given what was observed, this returns the fields of `TargetBehaviour` that it settles.
    settles: Callable[[Any], Mapping[str, bool]] = lambda _: {}

    def check(self, client: ProbeClient) -> Check:
        client.refusals.clear()
        try:
            observed = self.observe(client)
        except RequestError:
            observed = "a refusal while setting up"
        except RefusedError as error:
            observed = f"the refusal {error.reply.message!r}"
        said = "".join(f" It said: {each.message}" for each in client.refusals[-1:])
        verdict = partial(Check, self.basis, self.name)
        if observed is None:
            return verdict(Status.SKIPPED, "It could not be told this time.")
        client.findings |= self.settles(observed)
        if observed != self.expected:
            status = Status.FAILED if self.basis == DOCUMENTED else Status.WARNING
            return verdict(status, f"Expected {self.expected}, and saw {observed}.{said} {self.consequence}".rstrip())
        if others := [each.code for each in client.refusals if each.code != ErrorCode.INVALID]:
            return verdict(Status.WARNING, f"Refused with the code {others[0]:#06x}, and not as Invalid.{said}")
        return verdict(Status.OK, f"As expected: {observed}.{said}")


def unconfirmed(probe: Probe) -> Probe:
    """Marks a probe whose expectation is the toolkit's own reading, because the documentation does not settle it."""
    return replace(probe, basis=UNCONFIRMED)


def outcome(attempt: Callable[..., object], *arguments: object) -> str:
    """Calls `attempt`, and returns whether the target accepted or refused it."""
    try:
        attempt(*arguments)
    except RequestError:
        return REFUSED
    return ACCEPTED


def statement(
    expected: str, name: str, cql: str, rule: str | None = None, table: tuple[str, ...] = (DEFAULT_COLUMNS,)
) -> Probe:
    """Builds a probe that sends a read or a write both unprepared and prepared. In `cql`, $t stands for the table."""

    def observe(client: ProbeClient) -> str:
        text = cql.replace("$t", client.table(*table))
        plain, prepared = outcome(client.run, text), outcome(client.execute, text)
        return plain if plain == prepared else f"{plain} unprepared but {prepared} prepared"

    return Probe(name, expected, observe, rule)


def refused_ddl(name: str, cql: str, rule: str | None = None, table: tuple[str, ...] = (DEFAULT_COLUMNS,)) -> Probe:
    """Builds a probe that expects a DDL statement to be refused.

    In `cql`, $t stands for a table, $ks for its keyspace, $new for an unused name in that keyspace, and $spare for an
    unused keyspace name.
    """

    def observe(client: ProbeClient) -> str:
        names = {
            "t": client.table(*table),
            "ks": client.keyspace,
            "new": client.unused_name(),
            "spare": client.spare_keyspace,
        }
        if (answer := outcome(client.run, Template(cql).substitute(names))) == ACCEPTED:
            # Wait for the change to end, or the next probe's DDL would be refused for coming too early.
            client.wait_for("tables", names["t"].partition(".")[2])
        return answer

    return Probe(name, REFUSED, observe, rule)


def limit(name: str, most: int, attempt: Callable[[ProbeClient, int], object], rule: str | None = None) -> Probe:
    """Builds a probe that expects `attempt` to be accepted with the number `most`, and refused with one more."""

    def observe(client: ProbeClient) -> str:
        return f"{most:,} {outcome(attempt, client, most)} and {most + 1:,} {outcome(attempt, client, most + 1)}"

    return Probe(name, f"{most:,} {ACCEPTED} and {most + 1:,} {REFUSED}", observe, rule)
