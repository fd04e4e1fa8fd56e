"""The report of a timed cut-over. It is made for a change board, so it holds counts and names, and no key or value."""

from importlib.metadata import version

from migrate.config.playbook import Playbook
from migrate.formatting import iso_time
from migrate.report.html.page import environment
from migrate.results.cutover import CutoverResult
from migrate.state.counts import Count


def render_cutover(playbook: Playbook, result: CutoverResult) -> str:
    assert result.timing and playbook.target
    if result.obstacles:
        tone, title = "blocker", "No-go" if result.timing.steps else "No-go, before any write was stopped"
    else:
        tone, title = "clear", "The rehearsal would have been a go" if result.dry_run else "Go"
    return (
        environment()
        .get_template("cutover.html")
        .render(
            playbook=playbook,
            result=result,
            timing=result.timing,
            obstacles=[playbook.conceal(each) for each in result.obstacles],
            tone="warning" if result.timing.left_to_do else tone,
            title=title,
            sides=("target", "source") if result.verification.backwards else ("source", "target"),
            REJECTED=Count.REJECTED,
            iso_time=iso_time,
            version=version("keyspaces-migrate"),
        )
    )
