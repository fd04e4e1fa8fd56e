"""The schema against which `assess` checks logged requests: the source's, as the suggested playbooks add to it."""

from collections.abc import Iterable
from dataclasses import replace

from migrate.assess.planned import planned_table
from migrate.assess.suggestion import PlaybookSuggestion
from migrate.cql.schema import Schema


def schema_for_traffic(suggestions: Iterable[PlaybookSuggestion]) -> Schema:
    """A view that gets a lookup table of its own name can be read as before, so it becomes that table.

    Other transforms are left out, because the logged statements are written for the tables as they are.
    """
    keyspaces = {}
    for suggestion in suggestions:
        source = suggestion.keyspace
        replaced = {plan.short_name: planned_table(plan) for plan in suggestion.plans if plan.lookup in source.views}
        views = {name: view for name, view in source.views.items() if name not in replaced}
        keyspaces[source.name] = replace(source, tables=source.tables | replaced, views=views)
    return Schema(keyspaces)
