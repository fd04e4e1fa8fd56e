"""The JSON form of an assessment.

A figure that cannot be worked out from the inputs is null. If a lower bound is known, it is listed under `at_least`.
"""

from dataclasses import asdict, fields
from typing import Any

from migrate.assess.assessment import Assessment, TableAssessment
from migrate.assess.costs import MonthlyCost
from migrate.assess.figure import UNKNOWN, Figure
from migrate.assess.routes import Route
from migrate.assess.table_estimate import TableEstimate
from migrate.assess.write_freeze import WriteFreeze


def assessment_json(assessment: Assessment) -> dict[str, Any]:
    connections, one_off, age_out = assessment.connections, assessment.one_off, assessment.age_out
    return {
        "counts": assessment.schema.counts(),
        "findings": [finding.to_json() for finding in assessment.findings],
        "tables": [_table(each) for each in assessment.tables if not each.estimate.is_lookup],
        "lookups": [_table(each) for each in assessment.tables if each.estimate.is_lookup],
        "rates": _rates(assessment),
        "connections": asdict(connections) if connections else {"total": None, "per_peer": None},
        "costs": {
            "prices": assessment.account.price_source,
            "monthly": _monthly(assessment.monthly),
            "one_off": _figures(2, total=one_off.total, **vars(one_off)),
            "dual_writes_extra": _monthly(assessment.dual_writes),
            "age_out": age_out and vars(age_out) | _figures(2, saving=age_out.saving),
            "multi_region": assessment.multi_region and _monthly(assessment.multi_region),
            "add_regions": assessment.region_orders and _figures(2, **vars(assessment.region_orders)),
        },
        "copy": {
            **_figures(0, write_units=assessment.total("backfill_write_units"), disk_bytes=assessment.disk_bytes),
            "paces": [
                vars(scenario) | _figures(0, seconds=scenario.seconds) | {"warming": round(scenario.warming, 2)}
                for scenario in assessment.copy_scenarios
            ],
        },
        "freeze": assessment.freeze and _freeze(assessment.freeze, assessment.routes),
        "quota_requests": list(map(asdict, assessment.quota_requests)),
    }


def _rates(assessment: Assessment) -> dict[str, Any] | None:
    if (rates := assessment.rates) is None:
        return None
    peak = rates.peak_requests and round(rates.peak_requests, 2)
    return {"source": rates.source, "seconds": round(rates.seconds, 3), "peak_requests_per_second": peak}


def _freeze(freeze: WriteFreeze, routes: list[Route]) -> dict[str, Any]:
    times = _figures(
        1, seconds=freeze.seconds, source_scan_seconds=freeze.source_scan, target_scan_seconds=freeze.target_scan
    )
    return times | {
        "second_look": freeze.needs_extra_scan,
        "held_by": None if freeze.seconds.unknown else freeze.limited_by,
        "routes": [
            {
                "name": each.name.value,
                "available": each.freeze_seconds is not None,
                "recommended": each.recommended,
                **_figures(1, seconds=each.freeze_seconds or UNKNOWN),
                "note": each.note,
            }
            for each in routes
        ],
    }


def _table(table: TableAssessment) -> dict[str, Any]:
    estimate, sample = table.estimate, table.estimate.sample
    sizes = sample.row_bytes if sample else None
    whole = _figures(
        0,
        rows=estimate.rows,
        stored_bytes=estimate.stored_bytes,
        offloaded_bytes=estimate.offloaded_bytes,
        backfill_write_units=estimate.backfill_write_units,
    )
    rates = _figures(
        2,
        writes_per_second=estimate.writes,
        reads_per_second=estimate.reads,
        write_units_per_second=estimate.write_units,
        read_units_per_second=estimate.read_units,
        monthly_on_demand=table.monthly.on_demand,
    )
    return {
        "name": table.name,
        **whole,
        **rates,
        "at_least": whole["at_least"] | rates["at_least"],
        "peak": _peak(estimate),
        "row_bytes": {
            "mean": estimate.row_bytes and round(estimate.row_bytes, 1),
            **{name: getattr(sizes, name, None) for name in ("p50", "p99", "max", "margin")},
        },
        "sample": sample
        and {
            "rows_sampled": sample.rows_sampled,
            "exact": sample.exact,
            "oversized": sample.oversized,
            "rejected": sample.rejected,
            "filtered": sample.filtered,
            "rows": asdict(sample.rows),
            "backfill_write_units": asdict(sample.backfill_write_units),
            "expiry_reads": sample.expiry_reads,
        },
    }


def _peak(estimate: TableEstimate) -> dict[str, float | None] | None:
    rates, (write_units, read_units) = estimate.rates, estimate.peak_units
    peaks = {
        "writes_per_second": rates.peak_writes,
        "reads_per_second": rates.peak_reads,
        "write_units_per_second": write_units,
        "read_units_per_second": None if rates.peak_reads is None else read_units,
    }
    return None if rates.peak_writes is None else {name: each and round(each, 2) for name, each in peaks.items()}


def _monthly(costs: MonthlyCost) -> dict[str, Any]:
    parts = {item.name: getattr(costs, item.name) for item in fields(costs)}
    return _figures(2, on_demand=costs.on_demand, provisioned=costs.provisioned, **parts)


def _figures(digits: int, **figures: Figure) -> dict[str, Any]:
    values = {name: round(figure.value, digits or None) for name, figure in figures.items()}
    return {
        **{name: None if figures[name].at_least else value for name, value in values.items()},
        "at_least": {name: value for name, value in values.items() if figures[name].at_least and value},
    }
