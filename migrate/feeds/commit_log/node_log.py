"""What the feed knows of one node: how far its log has been taken, and until when that is complete."""

import json
import threading
from collections import deque
from posixpath import dirname, join, normpath
from typing import Any

from migrate.config.follow import ADDRESS, FollowSettings
from migrate.feeds.api import Changes, Gap
from migrate.feeds.commit_log import reader
from migrate.feeds.commit_log.cluster_watch import ClusterView
from migrate.feeds.commit_log.compression import decompress
from migrate.feeds.commit_log.link import Link, Notice, ReaderPlan
from migrate.feeds.commit_log.node_settings import NodeSettings

# Cassandra lets a sync fall behind by half its period before it blocks writes.
_SYNC_PERIODS, _SYNC_MARGIN_SECONDS = 1.5, 0.25
_STALE_LOG_SECONDS = 24 * 3600
_ENOUGH_BYTES = 2**15  # to be worth a call of the parser


def plan_reader(
    settings: FollowSettings, name: str, keyspace: str, view: ClusterView, host_id: str, told: NodeSettings
) -> ReaderPlan:
    """The playbook's folders come before those that the node has `told`, since its shell may see them elsewhere."""

    def filled(text: str) -> str:
        return text.replace(ADDRESS, view.replicas.addresses[host_id])

    commitlog = filled(settings.commitlog) if settings.commitlog else told.commitlog or ""
    data = list(map(filled, settings.data)) or list(told.data) or [join(dirname(normpath(commitlog)), "data")]
    hints = filled(settings.hints) if settings.hints else told.hints or join(dirname(normpath(data[0])), "hints")
    request = {
        "commitlog": commitlog,
        "data": data,
        "hints": hints,
        "keyspace": keyspace,
        "tables": {table: table_id.hex() for table, table_id in view.followed.items()},
        "spool_bytes": settings.spool_megabytes * 2**20,
        "abandon_seconds": settings.abandon_hours * 3600,
    }
    folder = join(filled(settings.spool), f"{name}-{host_id}")
    return ReaderPlan(tuple(map(filled, settings.shell)), filled(settings.python), folder, request)


class NodeLog:
    def __init__(self, address: str, plan: ReaderPlan, position: str, news: threading.Event) -> None:
        self.address = address
        self.position = position  # empty until a reader has answered
        self.link = Link(plan, position, news)
        self.told = NodeSettings()
        self.sync_seconds: float | None = None
        self.complete_until = 0.0
        self.answered_at = 0.0  # the last ping that was answered, which is later than that if the log is written late
        self.identity = ""  # of the folder that is read, once the reader has started
        self.hints_for: list[str] = []  # host ids, as of the last ping
        self._newest_segment = 0
        self._late = False
        self._pieces: deque[bytes] = deque()  # the rest of a compressed section
        self._position_after_pieces = ""

    @property
    def has_backlog(self) -> bool:
        return bool(self._pieces or self.link.notices)

    @property
    def refusal(self) -> str:
        """Why what the reader sends cannot be relied on."""
        # A segment's id is the time at which Cassandra started, in milliseconds, plus a count.
        if self.identity and self._newest_segment / 1000 < (self.told.started or 0) - _STALE_LOG_SECONDS:
            return (
                f"The commit log in {self.link.plan.request['commitlog']} is from before the node last started. "
                "Set follow.commitlog to its commitlog_directory."
            )
        if self._late and self.sync_seconds is None:
            return (
                "It writes its commit log only at each sync, and does not tell how often that is. "
                "Set follow.sync_seconds to its commitlog_sync_period, or to 0 if commitlog_sync is batch."
            )
        return ""

    def read_start(self, *, skip: bool) -> None:
        """Learn what the reader's first frame says. `skip` takes it, for a feed that wants no earlier changes."""
        if self.link.notices:
            self._note(self.link.notices[0], json.loads(self.link.notices[0].body), Changes())
            if skip and (notice := self.link.take()):
                self.position = notice.position

    def replan(self, plan: ReaderPlan) -> None:
        if plan != self.link.plan:
            self.link.plan, self.complete_until = plan, 0.0  # the reader may not have been reading every table

    def next_entries(self, changes: Changes) -> bytes:
        """Return some entries of the log, if there are any now. Gaps among them go into `changes`."""
        taken: list[bytes] = []
        size = 0
        while size < _ENOUGH_BYTES:
            if self._pieces:
                taken.append(self._pieces.popleft())
                size += len(taken[-1])
                if not self._pieces:
                    self.position = self._position_after_pieces
            elif notice := self.link.take():
                self._handle(notice, changes)
            else:
                break
        return b"".join(taken)

    def _handle(self, notice: Notice, changes: Changes) -> None:
        if notice.kind == reader.ENTRIES:
            self._pieces.append(notice.body)
        elif notice.kind == reader.COMPRESSED:
            self._decompress(notice, changes)
        else:
            self._note(notice, json.loads(notice.body), changes)
        self._position_after_pieces = notice.position
        if not self._pieces:
            self.position = notice.position

    def _decompress(self, notice: Notice, changes: Changes) -> None:
        section = decompress(notice.body)
        wanted = set(map(bytes.fromhex, notice.plan.request["tables"].values()))
        entries, length = reader.wanted_entries(section or b"", wanted)
        self._pieces.extend(reader.in_groups(entries))
        if section is None or length < len(section):
            changes.gaps.append(self._gap("A compressed section of the commit log is damaged, or too large to read."))

    def _note(self, notice: Notice, fields: dict[str, Any], changes: Changes) -> None:
        if notice.kind == reader.GAP:
            changes.gaps.append(self._gap(fields["cause"], fields["table"]))
            return
        self._late, self._newest_segment = fields["late"], fields["newest"]
        if notice.kind == reader.START:
            self.identity = fields["identity"]
            if fields["lost"]:
                changes.gaps.append(self._gap(fields["lost"]))
        elif notice.plan == self.link.plan and not self.refusal:
            self.answered_at, self.hints_for = fields["ping"], fields["hints"]
            delay = self.sync_seconds * _SYNC_PERIODS + _SYNC_MARGIN_SECONDS if self._late and self.sync_seconds else 0
            self.complete_until = max(self.complete_until, self.answered_at - delay)

    def _gap(self, cause: str, table: str | None = None) -> Gap:
        return Gap(f"Node {self.address}: {cause}", frozenset({table}) if table else None)
