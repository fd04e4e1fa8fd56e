"""The ALTER TABLE statements that change a table's settings on Keyspaces, each with its cost and what is permanent."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from migrate.config.playbook import Step
from migrate.config.service_settings import Capacity, Scaling, StreamView
from migrate.cql.ddl import literal
from migrate.cql.schema import Table
from migrate.keyspaces.prices import Prices
from migrate.target.actions import Cost, CqlAction
from migrate.target.catalog import TableState

Properties = dict[str, Mapping[str, object]]

ENABLED = {"status": "enabled"}
TTL_COST = "the storage of each cell's expiry, and the deletion of expired rows"
TTL_STAYS = "TTL cannot be turned off"
KEY_COST = "KMS requests"


def capacity_property(capacity: Capacity) -> Properties:
    if not capacity.provisioned:
        return {"capacity_mode": {"throughput_mode": "PAY_PER_REQUEST"}}
    units = dict(zip(("read_capacity_units", "write_capacity_units"), capacity.units, strict=True))
    return {"capacity_mode": {"throughput_mode": "PROVISIONED", **units}}


def key_property(arn: str) -> Properties:
    return {"encryption_specification": {"encryption_type": "CUSTOMER_MANAGED_KMS_KEY", "kms_key_identifier": arn}}


def hourly(units: tuple[int, int], prices: Prices) -> float:
    """Return the price in dollars of one hour of these provisioned read and write units."""
    return units[0] * prices.read_unit_hour + units[1] * prices.write_unit_hour


def set_capacity(table: Table, step: Step, capacity: Capacity, prices: Prices, when: str = "") -> CqlAction:
    return _alter(
        table,
        step,
        f"Set {capacity} {when}".strip(),
        _custom(capacity_property(capacity)),
        lambda state: state.capacity == capacity,
        Cost("provisioned capacity", hourly(capacity.units, prices), "hour") if capacity.provisioned else None,
        "" if capacity.provisioned else "A table can become on-demand only once in 24 hours",
    )


def prewarm(table: Table, step: Step, units: tuple[int, int], state: TableState, prices: Prices) -> CqlAction:
    """Raise a table's warm throughput. The statement names reads or writes only where they are below `units`.

    It counts as applied once it has begun, so that nothing waits for it to end.
    """
    reads, writes = (max(asked - warm, 0) for asked, warm in zip(units, state.warm_units, strict=True))
    sides = {side: asked for side, asked, added in zip(("read", "write"), units, (reads, writes), strict=True) if added}
    return _alter(
        table,
        step,
        f"Pre-warm to {' and '.join(f'{count:,} {side}' for side, count in sides.items())} units",
        _custom({"warm_throughput": {f"{side}_units_per_second": count for side, count in sides.items()}}),
        lambda now: now.warming or all(warm >= asked for warm, asked in zip(now.warm_units, units, strict=True)),
        Cost(
            "pre-warming, guessed at one provisioned hour of each added unit", hourly((reads, writes), prices), "once"
        ),
        "Warm throughput cannot be lowered, and its charge is not refunded",
    )


def set_key(table: Table, arn: str) -> CqlAction:
    return _alter(
        table,
        Step.CREATE,
        "Encrypt with the customer managed key",
        _custom(key_property(arn)),
        lambda state: state.encryption_key == arn,
        Cost(KEY_COST),
    )


def add_tags(table: Table, tags: Mapping[str, str]) -> CqlAction:
    return _alter(table, Step.CREATE, "Add tags", f"ADD TAGS {literal(tags)}")


def turn_ttl_on(table: Table, step: Step) -> CqlAction:
    summary = "Turn TTL on, only if a cell turns out to expire" if step is Step.COPY else "Turn TTL on"
    clause = _custom({"ttl": ENABLED})
    return _alter(table, step, summary, clause, lambda state: state.ttl_enabled, Cost(TTL_COST), TTL_STAYS)


def default_ttl_words(seconds: int) -> str:
    return f"a default TTL of {seconds:,} s" if seconds else "no default TTL"


def set_default_ttl(table: Table, state: TableState) -> CqlAction:
    """Change the default TTL from that in `state` to that of `table`. On Keyspaces, a default also turns TTL on."""
    turns_on = bool(table.default_ttl) and not state.ttl_enabled
    return _alter(
        table,
        Step.CREATE,
        f"Change from {default_ttl_words(state.default_ttl)} to {default_ttl_words(table.default_ttl)}",
        f"WITH default_time_to_live = {table.default_ttl}",
        lambda now: now.default_ttl == table.default_ttl,
        Cost(TTL_COST) if turns_on else None,
        f"It turns TTL on, and {TTL_STAYS}" if turns_on else "",
    )


def turn_recovery_on(table: Table, prices: Prices) -> CqlAction:
    return _alter(
        table,
        Step.PROTECT,
        "Turn point-in-time recovery on",
        _custom({"point_in_time_recovery": ENABLED}),
        lambda state: state.recovery,
        Cost(f"${prices.recovery_gb_month:.2f} a month for each GB in the table"),
    )


def turn_stream_on(table: Table, view: StreamView) -> CqlAction:
    return _alter(
        table,
        Step.PROTECT,
        f"Turn on a change stream of {view}",
        f"{_custom({'cdc_specification': {'view_type': view.upper()}})} AND cdc = true",
        lambda state: state.stream is not None,
        Cost("the stream, by its use"),
    )


def set_auto_scaling(table: Table, sides: Mapping[str, Scaling], prices: Prices) -> CqlAction:
    """Set auto scaling. `sides` has the key "read", the key "write", or both."""
    settings = {
        f"provisioned_{side}_capacity_autoscaling_update": {
            "minimum_units": each.min,
            "maximum_units": each.max,
            "scaling_policy": {"target_tracking_scaling_policy_configuration": {"target_value": each.target}},
        }
        for side, each in sides.items()
    }
    reads, writes = (sides[side].max if side in sides else 0 for side in ("read", "write"))
    ranges = " and ".join(f"{each.min:,} to {each.max:,} {side}" for side, each in sides.items())
    return _alter(
        table,
        Step.PROTECT,
        f"Scale from {ranges} units",
        f"WITH AUTOSCALING_SETTINGS = {literal(settings)}",
        cost=Cost("provisioned capacity, at the top of the range", hourly((reads, writes), prices), "hour"),
    )


def _custom(properties: Properties) -> str:
    return f"WITH CUSTOM_PROPERTIES = {literal(properties)}"


def _alter(
    table: Table,
    step: Step,
    summary: str,
    clause: str,
    is_applied: Callable[[TableState], bool] = lambda _: True,
    cost: Cost | None = None,
    permanent: str = "",
) -> CqlAction:
    cql = f"ALTER TABLE {table.cql_name} {clause};"
    return CqlAction(
        step=step,
        subject=table.full_name,
        summary=summary,
        cql=cql,
        is_applied=is_applied,
        cost=cost,
        permanent=permanent,
    )
