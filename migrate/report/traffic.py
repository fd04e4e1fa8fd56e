"""Prints what a full query log shows: its statements by share of traffic, its peaks and its hot keys."""

from migrate.assess.traffic.summary import percent
from migrate.formatting import dollar_amount, iso_time
from migrate.plurals import counted
from migrate.report.console import say, shorten, table
from migrate.results.traffic import TrafficReport
from migrate.results.wording import number

_SHOWN_SHAPES, _SHOWN_KEYS = 15, 5


def show_traffic(traffic: TrafficReport) -> None:
    summary = traffic.summary
    if not summary.requests:
        say("The query log holds no request of the application.", "bold")
        return
    table(
        ("Share", "Refused", "Write units/s", "Read units/s", "Monthly", "Statement"),
        (
            (
                each.share,
                each.use.refused or None,
                number(each.write_units),
                number(each.read_units),
                dollar_amount(each.monthly),
                shorten(each.use.shape),
            )
            for each in traffic.shapes[:_SHOWN_SHAPES]
        ),
        traffic.extent,
    )
    if more := len(traffic.shapes[_SHOWN_SHAPES:]):
        say(f"and {counted(more, 'more statement')}, which --json lists")
    pool = traffic.connections
    say(f"  Refused:      {summary.refused:,} ({percent(summary.refused, summary.requests)})")
    say(f"  Requests:     {dollar_amount(traffic.monthly)} a month on demand, with each read taken to find one row")
    say(
        f"  Peak second:  {number(traffic.peak('requests'))} requests, {number(traffic.peak('write_units'))} write "
        f"units, {number(traffic.peak('read_units'))} read units"
    )
    say(f"  Connections:  {pool.total:,}, or {pool.per_peer:,} to each of {pool.peers} peers")
    for hot in summary.hot_keys[:_SHOWN_KEYS]:
        key = shorten(hot.key) if hot.key else "a key"
        say(f"  Hot key:      {key} of {hot.table} took {hot.units:,.0f} {hot.side} units at {iso_time(hot.second)}")
    if summary.hot_keys and not any(each.key for each in summary.hot_keys):
        say("  --show-values names the hot keys.")
    say()
