"""Keeps the feed's knowledge of the cluster current: its nodes, the keyspace's schema, and which nodes are down.

The queries run on threads and connections of their own, so that a node that hangs never holds up the caller.
"""

import threading
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from migrate import clock
from migrate.cluster.each_node import ask_each
from migrate.cluster.inventory import table_ids
from migrate.cluster.nodes import peer_tables
from migrate.cluster.session import Session
from migrate.errors import MigrateError
from migrate.feeds.commit_log.down_probe import DownProbe
from migrate.feeds.commit_log.layouts import Layouts, read_layouts
from migrate.feeds.commit_log.node_settings import NodeSettings, read_node_settings
from migrate.feeds.commit_log.replicas import Replicas, read_replicas

_LOOK_SECONDS = 0.1
_RING_SECONDS = 10.0  # between full readings, which alone show a token that has moved
_SETTINGS_SECONDS = 30.0


@dataclass(frozen=True)
class ClusterView:
    replicas: Replicas
    layouts: Layouts
    followed: Mapping[str, bytes]  # the id of each followed table that exists
    current_at: float  # no node joined and no schema changed before this time without being in this view


class ClusterWatch:
    def __init__(self, source: Session, keyspace: str, tables: Collection[str], news: threading.Event) -> None:
        self._keyspace, self._tables, self._news = keyspace, tables, news
        self.failure = ""  # why the view is not current
        self.settings: Mapping[str, NodeSettings] = {}  # by host id, as each node last told them
        self.unread: Collection[str] = ()  # the feed lists the nodes here whose readers are silent
        self.down_at: Mapping[str, float] = {}  # when each of those was last seen to be down
        self._closing, self._look_now, self._ask_now = threading.Event(), threading.Event(), threading.Event()
        self._looked = threading.Condition()
        self._session = Session(source.login, source.role)
        try:
            _ = self._session.contacts  # filled once, before several threads need it
            self._signature, self._read_at = self._read_signature(), clock.now()
            self.view = self._read_view({}, self._read_at)
            self._ask_nodes()
        except BaseException:
            self._session.close()
            raise
        for work in (self._keep_looking, self._keep_asking, self._keep_probing):
            threading.Thread(target=work, name="commit-log watch", daemon=True).start()

    def close(self) -> None:
        for event in (self._closing, self._look_now, self._ask_now):
            event.set()

    def refresh(self, seconds: float) -> None:
        """Wait this long at most for a view that is current as of now."""
        asked_at = clock.now()
        self._look_now.set()
        with self._looked:
            self._looked.wait_for(lambda: self.view.current_at >= asked_at, seconds)

    def ask_nodes_again(self) -> None:
        self._ask_now.set()

    def _keep_looking(self) -> None:
        with self._session:
            while not self._closing.is_set():
                self._look_now.wait(_LOOK_SECONDS - clock.now() % _LOOK_SECONDS)
                self._look_now.clear()
                try:
                    self._look()
                    self.failure = ""
                except MigrateError as error:
                    self.failure = str(error).splitlines()[0]
                    self._closing.wait(1)
                with self._looked:
                    self._looked.notify_all()
                self._news.set()

    def _look(self) -> None:
        began, before = clock.now(), self.view
        signature = self._read_signature()
        if signature == self._signature and began - self._read_at < _RING_SECONDS:
            self.view = replace(before, current_at=began)
            return
        view = self._read_view(before.layouts, began)
        self.view = replace(view, replicas=before.replicas) if view.replicas == before.replicas else view
        self._signature, self._read_at = signature, began
        if view.replicas != before.replicas:
            self._ask_now.set()

    def _read_signature(self) -> object:
        """Something cheap to read that changes with the schema and with the list of nodes."""
        peers = peer_tables(self._session.release[0])[0]
        local = self._session.query("SELECT host_id, schema_version FROM system.local WHERE key = 'local'")
        return local, self._session.query(f"SELECT peer, host_id, data_center FROM {peers}")

    def _read_view(self, earlier: Layouts, began: float) -> ClusterView:
        replicas = read_replicas(self._session, self._keyspace)
        ids = table_ids(self._session, self._keyspace)
        followed = {name: bytes.fromhex(ids[name].replace("-", "")) for name in self._tables if name in ids}
        return ClusterView(replicas, read_layouts(self._session, self._keyspace, earlier), followed, began)

    def _keep_asking(self) -> None:
        while True:
            self._ask_now.wait(_SETTINGS_SECONDS)
            self._ask_now.clear()
            if self._closing.is_set():
                return
            self._ask_nodes()
            self._closing.wait(1)

    def _ask_nodes(self) -> None:
        nodes = list(self.view.replicas.nodes.values())
        answers = ask_each(self._session, nodes, read_node_settings).by_host_id
        self.settings = {**self.settings, **answers}

    def _keep_probing(self) -> None:
        with closing(DownProbe(self._session, self._keyspace)) as probe:
            while not self._closing.wait(_LOOK_SECONDS):
                view = self.view
                for host_id in view.replicas.nodes.keys() & self.unread if view.followed else ():
                    began = clock.now()
                    if probe.is_down(view.replicas, host_id, min(view.followed)):
                        self.down_at = {**self.down_at, host_id: began}
                        self._news.set()
