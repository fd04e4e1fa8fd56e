"""Warns of protocol settings that AWS does not document."""

from collections.abc import Iterator

from migrate.keyspaces.rules.application import DriverProtocol
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "driver-protocol",
    Severity.WARNING,
    "The driver may fail to connect, because it compresses its requests or is held to a protocol other than version 4.",
    page="programmatic.drivers",
    checked="2026-06-02",
    once_per_table=True,
)


@RULE.on(DriverProtocol)
def protocol(choice: DriverProtocol, _: Context) -> Iterator[Hit]:
    if choice.version is None:
        yield Hit(
            "The driver is set to use Snappy or LZ4 compression, which AWS does not document for Keyspaces.",
            "Turn compression off in the driver's settings.",
        )
    elif choice.version != 4:
        yield Hit(
            f"The driver is held to protocol version {choice.version}, and Keyspaces announces version 4.",
            "Set the driver's protocol version to 4.",
        )
