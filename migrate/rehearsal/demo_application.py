"""The application for `demo`: it keeps writing to the shop, and obeys the hooks of a cut-over."""

import shlex
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from migrate.cluster.session import Session
from migrate.config.hooks import Hooks
from migrate.cql.quoting import quote_name

_PAUSE_SECONDS = 0.01
_CUSTOMER = "00000000-0000-4000-8000-000000000000"
_ORDERS_ON_TARGET = 50  # made on the target, to show that the application goes on there


class DemoApplication:
    """Places orders for one customer. The hooks talk to it through files in `folder`."""

    def __init__(self, source: Session, target: Session, keyspace: str, folder: Path) -> None:
        self.before_switch = self.after_switch = 0  # the orders that each side has acknowledged
        self._source, self._target, self._orders = source, target, f"{quote_name(keyspace)}.orders"
        self._frozen, self._writing, self._switched = (folder / name for name in ("frozen", "writing", "switched"))

    @property
    def hooks(self) -> Hooks:
        frozen, writing, switched = (shlex.quote(str(each)) for each in (self._frozen, self._writing, self._switched))
        return Hooks(
            freeze=f"touch {frozen}; while [ -e {writing} ]; do sleep 0.01; done",
            switch=f"touch {switched}; rm {frozen}",
            unfreeze=f"rm -f {frozen}",
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(self._write_until, stop)
            try:
                yield
                if self._switched.exists():
                    writing.result()
            finally:
                stop.set()
        writing.result()

    def stored_orders(self, session: Session) -> int:
        return len(session.query(f"SELECT placed FROM {self._orders} WHERE customer_id = {_CUSTOMER}"))

    def _write_until(self, stop: threading.Event) -> None:
        while self.after_switch < _ORDERS_ON_TARGET and not stop.wait(_PAUSE_SECONDS):
            self._writing.touch()
            try:
                if not self._frozen.exists():
                    self._place_order(on_target=self._switched.exists())
            finally:
                self._writing.unlink()

    def _place_order(self, *, on_target: bool) -> None:
        values = f"{_CUSTOMER}, {self.before_switch + self.after_switch}, 'paid', 9.99"
        cql = f"INSERT INTO {self._orders} (customer_id, placed, status, total) VALUES ({values})"
        (self._target if on_target else self._source).query(cql)
        self.before_switch += not on_target
        self.after_switch += on_target
