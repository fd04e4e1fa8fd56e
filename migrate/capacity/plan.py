"""Decides a table's capacity when it is created, while it is filled, and afterwards. Nothing here changes a table.

Two limits of Amazon Keyspaces shape these choices. A table can switch to on-demand only once in 24 hours, and being
created on demand counts as that switch. Provisioned capacity can be decreased only a few times a day.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from migrate.aws.quotas import account_quotas
from migrate.capacity.record import CapacityOverride, read_decreases, read_overrides
from migrate.cluster.session import Session
from migrate.config.choices import Mode
from migrate.config.playbook import Playbook, Step
from migrate.config.service_settings import ON_DEMAND, Capacity, LoadCapacity, Prewarm, ServiceSettings
from migrate.errors import InputError
from migrate.formatting import iso_time
from migrate.keyspaces.capacity_changes import next_decrease, next_switch_to_on_demand
from migrate.keyspaces.prices import Prices
from migrate.keyspaces.quotas import Quotas
from migrate.plan.table_plan import TablePlan
from migrate.state.created import was_created
from migrate.state.directory import Workspace
from migrate.state.journal import read_snapshot
from migrate.target.actions import CqlAction
from migrate.target.catalog import TableState, account_states, auto_scaling
from migrate.target.regions import billed_prices
from migrate.target.settings import hourly, prewarm, set_capacity

# A table that is to be filled on provisioned capacity and then run on demand is created with these few units. Had it
# been created on demand, it could not switch back for a day.
PLACEHOLDER_CAPACITY = Capacity.of(100, 100)


@dataclass(frozen=True)
class CapacityRestore:
    """The change that ends an override once its copy has stopped, whether or not the copy is `finished`."""

    override: CapacityOverride
    finished: bool

    @property
    def goal(self) -> Capacity:
        return self.override.after if self.finished else self.override.paused

    def statement(self, prices: Prices) -> CqlAction:
        when = "once the copy is complete" if self.finished else "while the copy is unfinished"
        return set_capacity(self.override.table, Step.COPY, self.goal, prices, when)


@dataclass
class CapacityPlan:
    """All the capacity changes around one copy."""

    prices: Prices
    overrides: list[CapacityOverride] = field(default_factory=list)
    prewarming: list[CqlAction] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def increases(self) -> list[CqlAction]:
        return [
            set_capacity(each.table, Step.COPY, each.during, self.prices, "for the copy")
            for each in self.overrides
            if each.before != each.during
        ]

    @property
    def before(self) -> list[CqlAction]:
        """The statements to send before the copy."""
        return self.prewarming + self.increases

    @property
    def after(self) -> list[CqlAction]:
        """The statements that may be sent after the copy. Which ones are depends on whether it finishes."""
        return [
            each.statement(self.prices)
            for override in self.overrides
            for each in (CapacityRestore(override, finished=True), CapacityRestore(override, finished=False))
            if each.goal != override.during and (each.finished or each.goal != override.after)
        ]

    @property
    def dollars_an_hour(self) -> float:
        return sum(hourly(each.during.units, self.prices) for each in self.overrides)


def plan_capacity(
    playbook: Playbook,
    plans: Sequence[TablePlan],
    target: Session,
    states: Mapping[str, TableState],
    workspace: Workspace,
) -> CapacityPlan:
    """Plans the pre-warming and the load capacity of the tables that are not copied yet.

    Raises InputError if a change could not be made, or could not be undone afterwards.
    """
    result = CapacityPlan(billed_prices(target, playbook))
    wanted = {plan.name: service_settings_of(playbook, plan) for plan in plans if plan.target.name in states}
    asked = [name for name, each in wanted.items() if each.load_capacity or each.prewarm]
    if not asked or not target.capabilities.managed:
        return result
    recorded = read_snapshot(workspace, playbook.keyspace)
    plans = [plan for plan in plans if plan.name in asked and not recorded.record(plan.name).copied]
    quotas = account_quotas(target.endpoint) if plans else None
    earlier = {each.table_id: each for each in read_overrides(recorded.facts)}
    for plan in plans:
        state, settings = states[plan.target.name], wanted[plan.name]
        result.prewarming += prewarm_actions(plan, Step.COPY, settings.prewarm, state, quotas, result.prices)
        if settings.load_capacity:
            ours = not state.id or was_created(workspace.path, plan.target, state.id)
            override = plan_override(target.endpoint.identity, plan, settings, state, earlier.get(state.id), ours)
            if len({override.before, override.during, override.after}) > 1 or state.id in earlier:
                result.overrides.append(override)
    if obstacles := [text for each in result.overrides if (text := _obstacle(target, each, states[each.name]))]:
        raise InputError("\n".join([*obstacles, "Nothing was changed or copied."]))
    if quotas and result.overrides:
        uncapped, result.overrides = result.overrides, within_quotas(result.overrides, quotas, account_states(target))
        result.notes += [
            f"The account's quotas hold {capped.table.full_name} to {capped.during}"
            for capped, before in zip(result.overrides, uncapped, strict=True)
            if capped != before
        ]
    for each in (each for each in result.overrides if is_decrease(each.during, each.paused)):
        if (allowed := next_decrease(read_decreases(recorded.facts, each.table_id), now := time.time())) > now:
            result.notes.append(
                f"{each.table.full_name} has had today's four decreases, so its capacity cannot be restored before "
                f"{iso_time(allowed)}"
            )
    return result


def service_settings_of(playbook: Playbook, plan: TablePlan) -> ServiceSettings:
    """Returns a table's settings. A lookup table inherits its base table's wherever it has none of its own."""
    wanted = playbook.service_settings(plan.source.name, plan.short_name)
    without = {"load_capacity": None} if plan.mode is Mode.AGE_OUT else {}
    return wanted.model_copy(update=without | ({"enable_ttl": False} if plan.target.has_counters else {}))


def initial_capacity(plan: TablePlan, wanted: ServiceSettings) -> Capacity:
    """Returns the capacity to create a table with. It starts in the mode of its load, which saves a switch."""
    normal, load = wanted.capacity or ON_DEMAND, wanted.load_capacity
    if load and not load.provisioned:
        return ON_DEMAND
    return PLACEHOLDER_CAPACITY if load and not normal.provisioned and plan.mode is Mode.FREEZE else normal


def plan_override(
    target: str,
    plan: TablePlan,
    wanted: ServiceSettings,
    state: TableState,
    earlier: CapacityOverride | None,
    ours: bool,
) -> CapacityOverride:
    """Plans one table's override. `earlier` is that of an earlier run, and `ours` says that `create` made the table."""
    assert wanted.load_capacity
    original = earlier.original if earlier and earlier.explains(state.capacity) else state.capacity
    during = _capacity_during_copy(wanted.load_capacity, original)
    after = wanted.capacity or (ON_DEMAND if ours and original == PLACEHOLDER_CAPACITY else original)
    # A pause does not use up the day's one switch to on-demand, if that can be avoided. A table that is filled on
    # demand stays on demand, which costs nothing while it is idle.
    normal = after if after.provisioned else original
    paused = normal if during.provisioned else during
    table = plan.name, target, plan.target.keyspace, plan.target.name, state.id
    return CapacityOverride(*table, original, state.capacity, during, paused, after)


def _capacity_during_copy(load: LoadCapacity, original: Capacity) -> Capacity:
    """It is never less than the table has, since the application may need that and decreases are limited."""
    if not load.provisioned:
        return ON_DEMAND
    reads, writes = original.units
    return Capacity.of(max(load.read_units or 0, reads), max(load.write_units or 0, writes))


def within_quotas(
    overrides: Sequence[CapacityOverride], quotas: Quotas, account: Mapping[str, TableState]
) -> list[CapacityOverride]:
    """Caps the overrides at the account's quotas. The free units are shared in proportion to what each adds."""
    names = {override.table.full_name for override in overrides}
    others = [state.capacity for name, state in account.items() if name not in names]
    limits = (
        (quotas.table_read_units, quotas.account_read_units),
        (quotas.table_write_units, quotas.account_write_units),
    )
    sides = []
    for side, (table_quota, account_quota) in enumerate(limits):
        asked = [min(override.during.units[side], table_quota) for override in overrides]
        floors = [
            min(max(override.original.units[side], 1), units) for override, units in zip(overrides, asked, strict=True)
        ]
        room = max(account_quota - sum(each.units[side] for each in others) - sum(floors), 0)
        added = max(sum(asked) - sum(floors), room, 1)
        sides.append([floor + (units - floor) * room // added for units, floor in zip(asked, floors, strict=True)])
    return [
        replace(override, during=Capacity.of(reads, writes)) if override.during.provisioned else override
        for override, reads, writes in zip(overrides, *sides, strict=True)
    ]


def prewarm_actions(
    plan: TablePlan, step: Step, wanted: Prewarm | None, state: TableState, quotas: Quotas | None, prices: Prices
) -> list[CqlAction]:
    """Returns no statement if the table is being pre-warmed, or is as warm as wanted or as its quotas allow."""
    reads, writes = (wanted.read_units or 0, wanted.write_units or 0) if wanted else (0, 0)
    if quotas:
        reads, writes = min(reads, quotas.table_read_units), min(writes, quotas.table_write_units)
    if state.warming or (reads <= state.warm_units[0] and writes <= state.warm_units[1]):
        return []
    return [prewarm(plan.target, step, (reads, writes), state, prices)]


def _obstacle(target: Session, override: CapacityOverride, state: TableState) -> str | None:
    """Explains why the override could not be applied or undone, or returns None."""
    name, allowed = override.table.full_name, next_switch_to_on_demand(state.on_demand_since)
    if auto_scaling(target, override.table, state):
        return (
            f"{name} has auto scaling, which load_capacity would override. Raise its maximum, and remove load_capacity."
        )
    if override.during.provisioned and not override.during.read_units:
        return (
            f"{name} is on demand, so its load_capacity needs read_units too: enough for whatever reads it meanwhile."
        )
    if allowed <= time.time():
        return None
    fix = (
        f"as the service allows that switch once in 24 hours. Wait until {iso_time(allowed)}, or remove load_capacity."
    )
    if override.before.provisioned and not override.during.provisioned:
        return f"{name} cannot become on-demand for the copy, {fix}"
    if override.during != override.before and override.during.provisioned and not override.after.provisioned:
        return f"{name} could not be switched back to on-demand after the copy, {fix}"
    return None


def is_decrease(before: Capacity, after: Capacity) -> bool:
    return after.provisioned and any(new < old for old, new in zip(before.units, after.units, strict=True))
