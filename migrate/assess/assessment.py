"""`Assessment`, which derives the findings, costs and durations of a migration from inputs that are already read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from migrate.assess import costs
from migrate.assess.account import AccountProfile
from migrate.assess.connections import ConnectionPlan, plan_connections
from migrate.assess.copy_time import CopyScenario, QuotaRequest, copy_scenarios, quota_requests
from migrate.assess.costs import MonthlyCost, OneOffCost, RegionOrders, summed
from migrate.assess.figure import Figure, total
from migrate.assess.footprint import replication_factors
from migrate.assess.routes import Route, routes
from migrate.assess.table_estimate import TableEstimate
from migrate.assess.traffic.rates import MeasuredRates
from migrate.assess.usage_findings import usage_findings
from migrate.assess.write_freeze import ReadLimits, WriteFreeze, source_scan_seconds, write_freeze
from migrate.config.choices import AddRegions, Mode
from migrate.config.workload import Workload
from migrate.cql.schema import Schema
from migrate.keyspaces.prices import Prices, list_prices
from migrate.keyspaces.rules import Context, Finding, Severity
from migrate.state.files import DISK_BYTES_PER_ROW


@dataclass(frozen=True)
class TableAssessment:
    estimate: TableEstimate
    monthly: MonthlyCost
    one_off: OneOffCost

    @property
    def name(self) -> str:
        return self.estimate.table.full_name


@dataclass(frozen=True)
class AgeOutOption:
    """What `mode: age_out` would save, and how long it would take, for the tables that have a default TTL.

    In that mode a table is not copied. The application writes to both sides until the old rows have expired.
    """

    tables: int
    wait_seconds: int
    saving: Figure


@dataclass(frozen=True)
class Assessment:
    schema: Schema
    estimates: Sequence[TableEstimate]
    account: AccountProfile
    workload: Workload
    schema_findings: Sequence[Finding]  # of the schema and the queries
    notes: list[str] = field(default_factory=list)  # what was assumed about the inputs
    write_budget: int | None = None
    # The blockers that the playbook acknowledges, as pairs of a rule id and an object.
    acknowledgements: frozenset[tuple[str, str]] = frozenset()
    limits: ReadLimits = field(default_factory=ReadLimits)
    # The findings on rows and traffic as they are today. It is set when the estimates already assume the suggested
    # fixes.
    before_remedies: Sequence[Finding] | None = None
    rates: MeasuredRates | None = None  # the estimates include them
    target_regions: tuple[str, ...] = ()  # the playbook's `regions`
    add_regions: AddRegions = AddRegions.BEFORE_COPY

    @cached_property
    def tables(self) -> list[TableAssessment]:
        return list(map(self._priced, self.estimates))

    def _priced(self, estimate: TableEstimate) -> TableAssessment:
        """Price a table in the Regions that the playbook names, or else in the target's alone."""
        one_off = costs.one_off(estimate, self.account.prices)
        if not self.target_regions:
            return TableAssessment(estimate, costs.monthly(estimate, self.account.prices), one_off)
        prices = self._region_prices(estimate)
        orders = costs.region_orders(estimate, prices)
        backfill = orders.before_copy if self.add_regions is AddRegions.BEFORE_COPY else orders.after_copy
        return TableAssessment(estimate, costs.across_regions(estimate, prices), replace(one_off, backfill=backfill))

    def _region_prices(self, estimate: TableEstimate) -> list[Prices]:
        """Return the prices in each Region, the target's first. Regions that have no name yet get the target's too."""
        others = [list_prices(each) for each in self.target_regions if each != self.account.region]
        return (
            [self.account.prices, *others] if others else [self.account.prices] * self.regions[estimate.table.keyspace]
        )

    @cached_property
    def measured_findings(self) -> list[Finding]:
        """The findings on rows and traffic, as opposed to those on the schema and the queries."""
        if self.before_remedies is not None:
            return list(self.before_remedies)
        context = Context(self.schema, self.account.quotas)
        return [each for table in self.tables for each in usage_findings(table.estimate, table.monthly, context)]

    @cached_property
    def findings(self) -> list[Finding]:
        """All findings that are not acknowledged. Blockers come first, then warnings."""
        order = list(Severity)
        return sorted(self._found(acknowledged=False), key=lambda finding: order.index(finding.severity))

    @property
    def acknowledged(self) -> list[Finding]:
        return self._found(acknowledged=True)

    def _found(self, acknowledged: bool) -> list[Finding]:
        found = (*self.schema_findings, *self.measured_findings)
        return [each for each in found if ((each.rule, each.object) in self.acknowledgements) is acknowledged]

    @cached_property
    def severities(self) -> Counter[Severity]:
        return Counter(finding.severity for finding in self.findings)

    @cached_property
    def monthly(self) -> MonthlyCost:
        return summed(MonthlyCost, (table.monthly for table in self.tables))

    @cached_property
    def one_off(self) -> OneOffCost:
        return summed(OneOffCost, (table.one_off for table in self.tables))

    @cached_property
    def dual_writes(self) -> MonthlyCost:
        """The monthly cost that `mode: dual_writes` would add to the tables that do not use it yet."""
        return summed(MonthlyCost, (costs.with_timestamps(each, self.account.prices) for each in self.estimates))

    @cached_property
    def age_out(self) -> AgeOutOption | None:
        if not (tables := [table for table in self.tables if table.estimate.table.default_ttl]):
            return None
        wait = max(table.estimate.table.default_ttl for table in tables)
        return AgeOutOption(len(tables), wait, total(table.one_off.total for table in tables))

    @cached_property
    def regions(self) -> dict[str, int]:
        """The number of AWS Regions for each keyspace: the playbook's, or else one for each data centre."""
        return {
            name: len(self.target_regions or replication_factors(each)) or 1
            for name, each in self.schema.keyspaces.items()
        }

    @cached_property
    def multi_region(self) -> MonthlyCost | None:
        if max(self.regions.values(), default=1) == 1:
            return None
        return summed(MonthlyCost, (costs.across_regions(each, self._region_prices(each)) for each in self.estimates))

    @cached_property
    def region_orders(self) -> RegionOrders | None:
        if self.multi_region is None:
            return None
        return summed(RegionOrders, (costs.region_orders(each, self._region_prices(each)) for each in self.estimates))

    @cached_property
    def copy_scenarios(self) -> list[CopyScenario]:
        copied = [each for each in self.estimates if each.mode is not Mode.AGE_OUT]
        return copy_scenarios(self.estimates, self.account, self.write_budget, source_scan_seconds(copied, self.limits))

    @cached_property
    def freeze(self) -> WriteFreeze | None:
        return write_freeze(self.estimates, self.account.quotas, self.limits)

    @cached_property
    def routes(self) -> list[Route]:
        return routes(self.estimates, self.account.quotas, self.limits)

    @cached_property
    def quota_requests(self) -> list[QuotaRequest]:
        return quota_requests(self.estimates, self.schema, self.account.quotas)

    @property
    def peak_requests(self) -> float | None:
        """The most requests a second, as stated or else as measured."""
        stated, measured = self.workload.peak_requests_per_second, self.rates.peak_requests if self.rates else None
        return max(measured, self.total("requests").value) if stated is None and measured else stated

    @cached_property
    def connections(self) -> ConnectionPlan | None:
        """The connections needed for the peak rate, or else for the average rates that are known."""
        rate = self.peak_requests
        if rate is None:
            rate = self.total("requests").value or None
        return None if rate is None else plan_connections(rate, self.account.peers)

    @property
    def disk_bytes(self) -> Figure:
        return self.total("copied_rows") * DISK_BYTES_PER_ROW

    def total(self, name: str) -> Figure:
        """Add up one figure of `TableEstimate` over all tables."""
        figures: Iterable[Figure] = (getattr(each, name) for each in self.estimates)
        return total(figures)
