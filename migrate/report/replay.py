"""Prints the result of `replay` in the terminal: each statement's outcomes and latency, and the target's reasons."""

from migrate.formatting import duration
from migrate.plurals import counted
from migrate.report.console import say, shorten, table
from migrate.results.replay import ReplayResult

_SHOWN, _SHOWN_REASONS = 25, 3


def show_replay(result: ReplayResult) -> None:
    statements = result.statements
    if statements:
        table(
            ("Requests", "Refused", "Throttled", "Failed", "p50 ms", "p99 ms", "Statement"),
            (
                (
                    each.requests,
                    *(each.errors[kind] or None for kind in ("refused", "throttled", "failed")),
                    each.latency_ms(0.5),
                    each.latency_ms(0.99),
                    shorten(each.shape),
                )
                for each in statements[:_SHOWN]
            ),
        )
        if more := len(statements[_SHOWN:]):
            say(f"and {counted(more, 'more statement')}, which --json lists")
        say()
    for each in statements[:_SHOWN]:
        if each.reasons or each.examples:
            say(shorten(each.shape), "bold")
        for (kind, message), count in each.reasons.most_common(_SHOWN_REASONS):
            say(f"  {count:,} {kind}: {message}")
        if each.examples:
            say(f"  {each.reads['different']:,} different, such as {each.examples[0]}")
    for note in result.notes:
        say(note)
    say(f"{result.tally}, in {duration(result.outcomes.seconds)}.", "bold")
    if result.compares:
        counts = (f"{result.totals[kind]:,} {kind}" for kind in ("same", "different", "changing", "not compared"))
        say(f"Reads against the source: {', '.join(counts)}.", "bold")
