"""The `Migration`, which holds what the commands of one playbook share: connections, table plans and the workspace."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Self

from migrate.assess.account import account_of
from migrate.capacity.record import unrestored_capacity
from migrate.cluster.inventory import inventory, table_ids
from migrate.cluster.login import Prompt, find_login
from migrate.cluster.masks import refuse_masks
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Playbook
from migrate.config.workload import load_workload
from migrate.cql.schema import Keyspace
from migrate.engines.cost_limit import Spending
from migrate.engines.hooks import EngineHooks
from migrate.errors import InputError, MigrateError
from migrate.keyspaces.behaviour import TargetBehaviour
from migrate.keyspaces.prices import Prices
from migrate.monitoring.events import EventKind, EventStream, MigrationEvent
from migrate.plan.adaptation import adapted
from migrate.plan.planner import plan_tables
from migrate.plan.table_plan import TablePlan
from migrate.state.behaviour import read_behaviour
from migrate.state.directory import Workspace
from migrate.state.journal import JournalSnapshot, read_snapshot
from migrate.state.life_cycle import State
from migrate.state.live import Progress


class Migration:
    """A playbook and the directory for its state. Use it in a `with` block, which closes its connections.

    Each cluster is connected to when a step first needs it. `directory` is a local path, or a workspace from
    `open_directory`. `prompt` asks for a missing password, and `notify` receives lines that say what a step is doing.
    `watch` receives a progress snapshot twice a second while rows move, and None when a pass ends. `budget_share`
    receives the same snapshots and may return a cap on the write rate. Setting `stop` from another thread acts like
    Ctrl-C.

    A step reports to `events` whatever someone away from the terminal should know. A line that is given to `notify` may
    name a row, so it goes no further.
    """

    def __init__(
        self,
        playbook: Playbook,
        directory: Path | Workspace,
        prompt: Prompt | None = None,
        notify: Callable[[str], None] = lambda _: None,
        watch: Callable[[Progress | None], None] = lambda _: None,
        budget_share: Callable[[Progress], float | None] = lambda _: None,
        stop: Event | None = None,
    ) -> None:
        self.playbook, self.notify = playbook, notify
        self.workspace = Workspace.of(directory)
        self.directory = self.workspace.path
        self.watchers = [watch]
        self.events = EventStream(playbook.keyspace)
        self.events.listeners.append(self._show)
        self.spending = Spending(playbook, self.directory, self._find_prices)
        self.stop = stop or Event()
        self.engine_hooks = EngineHooks(self.watch, self.stop, budget_share, self.spending)
        self.unplanned: dict[str, InputError] = {}  # the tables that `isolating_tables` has left out of `plans`
        self.check_plans: Callable[[Sequence[TablePlan]], None] = lambda _: None  # may refuse a changed schema
        self._may_isolate = self._has_planned = False
        self._notified: set[str] = set()
        self._prompt = prompt
        self._sessions = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._sessions.close()
        if isinstance(error, MigrateError):
            error.args = (self.playbook.conceal(str(error)),)
            self._remind_of_capacity()

    def _remind_of_capacity(self) -> None:
        """Warns of capacity that a killed copy left raised. A command that fails early has not restored it."""
        with suppress(MigrateError, OSError):
            sentences = unrestored_capacity(self.recorded().facts)
            if sentences and not self.workspace.is_running(self.playbook.keyspace):
                self.notify("\n".join(sentences))

    def _show(self, event: MigrationEvent) -> None:
        """The start and the end of a command are left out, because the command prints its own result or error."""
        if event.kind is not EventKind.STARTED and event.exit_code is None:
            self.notify(f"{event.message} {event.detail}".rstrip())

    def watch(self, progress: Progress | None) -> None:
        for watcher in self.watchers:
            watcher(progress)

    def _find_prices(self) -> Prices:
        self.playbook.require("workload", "target")
        return account_of(load_workload(self.playbook.workload), self.playbook.target).prices

    @cached_property
    def source(self) -> Session:
        return self.connect(self.playbook.source, "source")

    @cached_property
    def target(self) -> Session:
        """The session with the target. Raises InputError if that turns out to be the source's own keyspace."""
        target = self.unchecked_target
        if self.is_the_source(target):
            raise InputError(
                f"The target is the source itself: {target.endpoint} leads to the same keyspace, "
                f"{self.playbook.keyspace}. Name another cluster, or another keyspace with --target-keyspace."
            )
        return target

    @cached_property
    def unchecked_target(self) -> Session:
        """The same session without that check, for commands that change no row and must work once the source is
        gone."""
        return self.connect(self.target_endpoint, "target")

    @property
    def target_endpoint(self) -> Endpoint:
        self.playbook.require("target")
        if self.playbook.target is None:
            raise InputError("This command needs a target. Give --target URL, or set target in the playbook.")
        return self.playbook.target

    @cached_property
    def keyspace(self) -> Keyspace:
        """The source's schema."""
        return inventory(self.source, self.playbook.keyspace).keyspaces[self.playbook.keyspace]

    @cached_property
    def plans(self) -> list[TablePlan]:
        """The plan of each table. An earlier choice of `unknown_ttl` is kept, so the flag is needed only once."""
        plans, recorded = self.plan(self.keyspace), self.recorded()
        self._has_planned = True
        if not self.isolates_tables:
            refuse_masks(self.source, plans)
        plans = [adapted(plan, self.target_behaviour) for plan in plans]
        return [replace(plan, unknown_ttl=plan.unknown_ttl or recorded.record(plan.name).unknown_ttl) for plan in plans]

    @cached_property
    def target_behaviour(self) -> TargetBehaviour:
        """What `check --live` or `conformance` has found out about the target, in this directory."""
        target = self.playbook.target
        return read_behaviour(self.directory, target.identity) if target else TargetBehaviour()

    def plan(self, source: Keyspace) -> list[TablePlan]:
        """Plans the tables of a schema that has just been read."""
        self.unplanned = {}
        plans = plan_tables(self.playbook, source, partial(self._leave_out, source))
        self.check_plans(plans)
        return plans

    def _leave_out(self, source: Keyspace, name: str, error: InputError) -> None:
        """Raises the error if it is a mistake in the playbook, and not the result of a change on the source."""
        full_name, table, chosen = f"{source.name}.{name}", source.tables.get(name), self.playbook.only_tables
        record = self.recorded().record(full_name)
        schema = table and TablePlan(table, table).digests()["source schema"]
        has_changed = self._has_planned or (record.identity and record.identity.source_schema != schema)
        if not (self.isolates_tables and has_changed):
            raise error
        is_wanted = name in chosen if chosen else table is not None  # A dropped table needs nothing more.
        if is_wanted and record.state is not State.CUT_OVER:
            self.unplanned[full_name] = error

    @contextmanager
    def isolating_tables(self) -> Iterator[None]:
        """Within the block, a table that has changed so that the playbook no longer fits it stops no other table."""
        self._may_isolate = True
        self.forget_schema()
        try:
            yield
        finally:
            self._may_isolate = False
            self.forget_schema()

    @cached_property
    def isolates_tables(self) -> bool:
        """This is so only once a copy has begun. Before that, it is better to stop and have the playbook corrected."""
        return self._may_isolate and any(record.identity for record in self.recorded().records.values())

    def forget_schema(self) -> None:
        """Has the source's schema read and planned again when it is next needed."""
        for name in ("keyspace", "plans", "isolates_tables"):
            vars(self).pop(name, None)

    def recorded(self) -> JournalSnapshot:
        """Reads what the journal holds now, without taking its lock."""
        return read_snapshot(self.workspace, self.playbook.keyspace)

    def notify_once(self, line: str) -> None:
        """Skips a line that was already sent, which each pass of a long run would otherwise repeat."""
        if line not in self._notified:
            self._notified.add(line)
            self.notify(line)

    def for_tables(self, names: tuple[str, ...], kind: type[Migration]) -> Migration:
        """Returns a new migration of class `kind` that covers only these tables, and shares this one's connections."""
        playbook = self.playbook.model_copy(update={"only_tables": names})
        narrowed = kind(playbook, self.workspace, self._prompt, self.notify)
        narrowed.events, narrowed.watchers = self.events, self.watchers
        vars(narrowed).update({name: each for name, each in vars(self).items() if isinstance(each, Session)})
        return narrowed

    def connect(self, endpoint: Endpoint, role: str) -> Session:
        return self._sessions.enter_context(Session(find_login(endpoint, role, self._prompt), role))

    def is_the_source(self, target: Session) -> bool:
        """Whether `target` leads to the very keyspace that is being read, even through another address."""
        name = self.playbook.keyspace
        if self.playbook.target_keyspace != name:
            return False
        if not target.capabilities.managed:
            return bool({node.host_id for node in target.members} & {node.host_id for node in self.source.members})
        if self.source.capabilities.managed:
            ends = self.source.endpoint, target.endpoint
            if len({(end.identity, end.profile, end.user) for end in ends}) == 1:
                return True
        # Two logins can lead to one account, and a rehearsal target shows the table ids of the cluster behind it.
        return bool(set(table_ids(target, name).values()) & set(table_ids(self.source, name).values()))
