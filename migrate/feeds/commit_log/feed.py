"""Merges the commit logs of all the nodes that hold a keyspace into one feed."""

import re
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator

from migrate import clock
from migrate.cluster.session import Session
from migrate.config.follow import FollowSettings
from migrate.errors import InputError
from migrate.feeds.api import Changes, Feed, Gap, Position, UnreadFeedError
from migrate.feeds.commit_log.cluster_watch import ClusterView, ClusterWatch
from migrate.feeds.commit_log.link import ANSWER_SECONDS
from migrate.feeds.commit_log.mutations import MutationParser, load_parser
from migrate.feeds.commit_log.node_log import NodeLog, plan_reader
from migrate.feeds.commit_log.node_settings import NodeSettings
from migrate.feeds.commit_log.refusals import NO_FOLDER, durable_writes_problem, refuse_other_products

_RING = "ring"  # in a position, beside the nodes' host ids
_UNREAD_SECONDS = 0.5  # without an answer, after which the cluster is asked whether the node is down
_PROBLEM_SECONDS = 3.0
_DOWN_SECONDS = 3.0  # how long opening waits to hear that a node which cannot be read is down
_OPEN_ATTEMPTS = 2  # one for each way of quoting the node's Python
_SCHEMA_SECONDS = 2.0


def open_commit_logs(
    source: Session,
    keyspace: str,
    tables: Collection[str],
    settings: FollowSettings,
    name: str,
    position: Position | None,
) -> Feed:
    """Start a reader on every live node that holds the keyspace, or raise InputError with the cause and the remedy.

    `name` tells this follower's readers from those of others. It is made of letters, digits, `_`, `-` and `.`.
    """
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot be part of a folder's name")
    refuse_other_products(source)
    load_parser()
    news = threading.Event()
    feed = CommitLogFeed(ClusterWatch(source, keyspace, tables, news), news, keyspace, settings, name, position)
    try:
        feed.start(tables)
    except BaseException:
        feed.close(finished=position is None)
        raise
    return feed


class CommitLogFeed:
    """A `Feed`. `news` is set by the threads of the watch and of the links whenever they have something."""

    def __init__(
        self,
        watch: ClusterWatch,
        news: threading.Event,
        keyspace: str,
        settings: FollowSettings,
        name: str,
        position: Position | None,
    ) -> None:
        self._watch, self._news, self._keyspace, self._settings, self._name = watch, news, keyspace, settings, name
        self._opened_from = position
        self._view = watch.view
        self._told = watch.settings
        self._ring = self._view.replicas.digest if position is None else position.get(_RING, "")
        self._parser = MutationParser(self._view.layouts, self._view.followed)
        self._nodes: dict[str, NodeLog] = {}  # by host id
        self._departed: list[NodeLog] = []
        self._turns: deque[NodeLog] = deque()
        self._complete_until = 0.0
        self._started_at = clock.now()
        self._waited_in_vain_at = 0.0

    def start(self, tables: Collection[str]) -> None:
        if missing := sorted(set(tables) - self._view.followed.keys()):
            raise InputError(f"The source has no table {self._keyspace}.{missing[0]}.")
        if not self._view.replicas.durable_writes:
            raise InputError(durable_writes_problem(self._keyspace))
        if not self._view.replicas.nodes:
            raise InputError(f"No node holds {self._keyspace}. Check the data centres in its replication.")
        if not self._settings.commitlog and not any(each.commitlog for each in self._told.values()):
            raise InputError(NO_FOLDER)
        self._plan_readers()
        self._wait_for_readers()

    def take(self, timeout: float, most_keys: int) -> Changes:
        changes, deadline = Changes(), time.monotonic() + timeout
        while True:
            self._news.clear()
            self._follow_cluster(changes)
            self._read(changes, most_keys)
            advanced = self._advance()
            left = deadline - time.monotonic()
            if advanced or changes.tables or changes.gaps or left <= 0:
                break
            if not any(node.has_backlog for node in self._turns):
                self._news.wait(min(left, _UNREAD_SECONDS))
        changes.complete_until = self._complete_until
        changes.position = {_RING: self._ring} | {
            key: node.position for key, node in self._nodes.items() if node.position
        }
        changes.problems, changes.pending_hints = list(self._problems()), list(self._pending_hints())
        return changes

    def acknowledge(self, position: Position) -> None:
        for host_id, node in self._nodes.items():
            node.link.saved = position.get(host_id, "")

    def close(self, *, finished: bool) -> None:
        self._watch.close()
        for node in self._nodes.values():
            node.link.close(finished=finished)
        for node in (*self._nodes.values(), *self._departed):
            node.link.wait_until_closed()

    def _wait_for_readers(self) -> None:
        """A node that the cluster takes to be down is left to its link, which keeps trying."""
        waiting, give_up_at = dict(self._nodes), time.monotonic() + _OPEN_ATTEMPTS * ANSWER_SECONDS + _DOWN_SECONDS
        failed_at: dict[str, float] = {}
        while waiting:
            self._news.wait(0.05)
            self._news.clear()
            for host_id, node in list(waiting.items()):
                if node.link.notices or host_id in self._watch.down_at:
                    del waiting[host_id]
                elif node.link.failures >= _OPEN_ATTEMPTS:
                    failed_at.setdefault(host_id, time.monotonic())
            slow = clock.now() - self._started_at > _DOWN_SECONDS
            self._watch.unread = [key for key, node in waiting.items() if slow or node.link.failures]
            # A node that has just told its settings is up, so there is no need to wait for the cluster's word on it.
            settled = [
                key for key, at in failed_at.items() if key in self._told or time.monotonic() - at > _DOWN_SECONDS
            ]
            if waiting.keys() <= set(settled) or time.monotonic() > give_up_at:
                break
        for node in self._nodes.values():
            node.read_start(skip=self._opened_from is None)
        causes = {node: node.link.failure or "Its reader did not start in time." for node in waiting.values()}
        causes |= {node: cause for node, cause in self._refusals().items() if node not in causes}
        if causes:
            raise UnreadFeedError("\n".join(_by_cause(causes)))

    def _follow_cluster(self, changes: Changes) -> None:
        before, view, told = self._view, self._watch.view, self._watch.settings
        self._view = view
        if view.layouts is not before.layouts or view.followed is not before.followed or told is not self._told:
            self._told = told
            self._plan_readers()
        if view.layouts is not before.layouts and (view.layouts, view.followed) != (before.layouts, before.followed):
            self._parser = MutationParser(view.layouts, view.followed)
            changes.gaps += _retyped_columns(before, view)
        if view.replicas.digest != self._ring:
            self._ring = view.replicas.digest
            changes.gaps.append(
                Gap(f"The source's nodes, their tokens or the options of {self._keyspace} have changed.")
            )

    def _plan_readers(self) -> None:
        addresses = self._view.replicas.addresses
        for host_id in self._nodes.keys() - addresses.keys():
            self._departed.append(self._nodes.pop(host_id))
            self._departed[-1].link.close(finished=True)
        # A node that cannot be asked most likely has the same folders as the others, and its reader checks that.
        usual = next((each for each in self._told.values() if each.commitlog), NodeSettings())
        for host_id, address in addresses.items():
            told = self._told.get(host_id, NodeSettings())
            plan = plan_reader(
                self._settings, self._name, self._keyspace, self._view, host_id, told if told.commitlog else usual
            )
            if host_id not in self._nodes:
                self._nodes[host_id] = NodeLog(address, plan, (self._opened_from or {}).get(host_id, ""), self._news)
            node = self._nodes[host_id]
            node.address, node.told = address, told
            node.replan(plan)
            node.sync_seconds = self._settings.sync_seconds if told.sync_seconds is None else told.sync_seconds
        self._turns = deque(self._nodes.values())

    def _read(self, changes: Changes, most_keys: int) -> None:
        """The nodes take turns. Notices count too, so that a key which is written without pause cannot keep this
        busy."""
        idle = 0
        while idle < len(self._turns):
            self._turns.rotate()
            if not (entries := self._turns[0].next_entries(changes)):
                idle += 1
                continue
            idle = 0
            self._parse(entries, changes)
            if sum(map(len, changes.tables.values())) >= most_keys or changes.writes >= 10 * most_keys:
                return

    def _parse(self, entries: bytes, changes: Changes) -> None:
        """What cannot be parsed most likely has a new column. The schema is waited for unless that has just failed."""
        unparsed = self._parser.parse(entries, changes)
        if not unparsed:
            return
        may_wait = clock.now() - self._waited_in_vain_at > _SCHEMA_SECONDS
        if may_wait:
            self._watch.refresh(_SCHEMA_SECONDS)
        if (layouts := self._watch.view.layouts) != self._parser.layouts:
            self._parser, writes = MutationParser(layouts, self._parser.followed), changes.writes
            unparsed, changes.writes = self._parser.parse(entries, changes), writes
        if unparsed and may_wait:
            self._waited_in_vain_at = clock.now()
        for mutation in unparsed:
            self._parser.add_whole_partition(mutation, changes)

    def _advance(self) -> bool:
        now, down_at = clock.now(), self._watch.down_at
        idle = {key: node for key, node in self._nodes.items() if not node.has_backlog}
        self._watch.unread = [key for key, node in idle.items() if now - node.answered_at > _UNREAD_SECONDS]
        times = [
            max(node.complete_until, down_at.get(key, 0) if key in idle else 0) for key, node in self._nodes.items()
        ]
        until = min(self._view.current_at, *times) if times else 0
        if until <= self._complete_until or not self._view.replicas.durable_writes or self._duplicates():
            return False
        self._complete_until = until
        return True

    def _duplicates(self) -> dict[NodeLog, NodeLog]:
        """Return the nodes whose reader reads the same folder as that of another, with the other."""
        first: dict[str, NodeLog] = {}
        nodes = [node for node in self._nodes.values() if node.identity]
        return {node: other for node in nodes if (other := first.setdefault(node.identity, node)) is not node}

    def _refusals(self) -> dict[NodeLog, str]:
        return {node: node.refusal for node in self._nodes.values() if node.refusal} | {
            node: f"Its reader found the commit log of {other.address}. "
            "Put {address} in follow.shell, so that it leads to each node in turn."
            for node, other in self._duplicates().items()
        }

    def _pending_hints(self) -> Iterator[str]:
        """Hints for a node that has left are never delivered, and a node that is down is an obstacle by itself."""
        now, down_at = clock.now(), self._watch.down_at
        up = {key: node for key, node in self._nodes.items() if now - down_at.get(key, 0) >= _PROBLEM_SECONDS}
        for node in up.values():
            if owners := sorted(up[key].address for key in node.hints_for if key in up):
                yield f"{node.address} holds hints for {', '.join(owners)}"

    def _problems(self) -> Iterator[str]:
        now, causes = clock.now(), self._refusals()
        for host_id, node in self._nodes.items():
            heard_at = max(node.answered_at, self._started_at)
            if node in causes or node.has_backlog or now - self._watch.down_at.get(host_id, 0) < _PROBLEM_SECONDS:
                continue
            if node.link.failure:
                causes[node] = node.link.failure
            elif now - heard_at > _PROBLEM_SECONDS:
                causes[node] = (
                    "Its reader has not caught up with the commit log. The node may be stopped, overloaded or "
                    "receiving SSTables, or its newest segment may be damaged. Check the node and the link to it."
                )
        if any(node.refusal for node in causes):
            self._watch.ask_nodes_again()
        yield from _by_cause(causes)
        if not self._view.replicas.durable_writes:
            yield durable_writes_problem(self._keyspace)
        if now - self._watch.view.current_at > _PROBLEM_SECONDS:
            why = self._watch.failure or "Check that its nodes answer."
            yield f"The source's list of nodes and its schema cannot be read. {why}"


def _by_cause(causes: dict[NodeLog, str]) -> Iterator[str]:
    addresses: dict[str, list[str]] = {}
    for node, cause in causes.items():
        addresses.setdefault(cause, []).append(node.address)
    for cause, names in addresses.items():
        yield f"Cannot read the commit log of {', '.join(sorted(names))}. {cause}"


def _retyped_columns(before: ClusterView, view: ClusterView) -> Iterator[Gap]:
    """A column that is dropped and added again with another type can be misread for a moment."""
    for name, table_id in view.followed.items():
        if table_id in before.layouts and table_id in view.layouts:
            old, new = before.layouts[table_id].columns, view.layouts[table_id].columns
            if any(old.get(column, size) != size for column, size in new.items()):
                yield Gap(f"A column of {name} has been added again with another type.", frozenset({name}))
