"""Every message between the coordinator and a worker.

Each `Procedure` lists the types of its arguments and then that of its reply. The coordinator sends only `RUN_PASS`
and `MERGE_SHARED_FILES`, which worker.py answers. A worker sends all the others, and coordinator/worker_connection.py
answers them.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from migrate.config.playbook import Playbook
from migrate.cql.kernels import Hashes, Ints
from migrate.engines.checkpoints import EncodedFile, UploadedFile
from migrate.engines.remote.credentials import AwsCredentials
from migrate.engines.rpc import Procedure
from migrate.state.counts import Counts
from migrate.state.s3 import S3Access
from migrate.state.shared_storage import SharedFile
from migrate.state.units import Receipt, Task, WorkUnit
from migrate.wire.messages import MAX_PAGE_ROWS

# The most write units that one grant covers, which is a full page of small rows.
MAX_GRANT_UNITS = MAX_PAGE_ROWS


def largest_page(rows_per_second: float) -> float:
    """Return the most rows in one page of the source at this rate, so that the load on it is even."""
    return max(rows_per_second // 10, 1) if rows_per_second < math.inf else math.inf


@dataclass(frozen=True)
class WorkerConfig:
    """The settings of one pass."""

    rows_per_second: int | None  # the limit on reads of the source, over all workers
    retry_seconds: float
    read_units: int | None = None  # the limit for each second over all workers, on a side that charges for reads
    unresumable: frozenset[Task] = frozenset()  # the tasks whose units are saved whole or not at all
    cost_limited: bool = False  # whether `max_cost` is set, so that each page must reserve its cost
    checkpoint_seconds: float = 5
    checkpoint_bytes: int = 4 * 2**20  # a worker that holds this much output saves it early
    secrets: tuple[str, ...] = field(default=(), repr=False)  # from the playbook, to keep out of messages
    lease_seconds: float | None = None  # only for a worker on another machine
    shared_folder: Path | None = None  # the journal's folder in a workspace in S3, if the worker is to upload to it

    @classmethod
    def of(cls, playbook: Playbook) -> "WorkerConfig":
        secrets = tuple(playbook.origin.secrets.values())
        return cls(playbook.source_limits.rows_per_second, playbook.retry_seconds, playbook.read_units, secrets=secrets)


class UnitOfJob(NamedTuple):
    unit: WorkUnit
    pickled_job: bytes  # pickled once for the whole pass, and loaded once by each worker


class HeartbeatReply(NamedTuple):
    stopping: bool  # whether to leave every unit after its current page
    abandoned: set[Task]  # the tasks that have failed, whose units are left in the same way


# Work until no unit is left or the pass stops, and reply once everything that was finished has been saved.
RUN_PASS = Procedure[[WorkerConfig], None]("run_pass")
# Store the rows of these shared files as one more, which is the reply.
MERGE_SHARED_FILES = Procedure[[list[Path]], SharedFile]("merge_shared_files")

# Get the coordinator's current access to the workspace in S3.
GET_S3_ACCESS = Procedure[[], S3Access]("get_s3_access")
# Extend a remote worker's lease. The reply brings its AWS credentials up to date.
RENEW_LEASE = Procedure[[], AwsCredentials]("renew_lease")

# Take a unit. The reply is None when no more are waiting.
NEXT_UNIT = Procedure[[], UnitOfJob | None]("next_unit")
# The unit with this id has ended, with this error if it failed.
END_UNIT = Procedure[[int, Exception | None], None]("end_unit")

# Reserve the cost of this unit's next page. The reply is the most rows that it may have, or 0 to leave the unit.
BEGIN_PAGE = Procedure[[int], int]("begin_page")
# Set aside the money for this many write units, or raise PausedError if `max_cost` does not leave enough.
AFFORD_WRITES = Procedure[[int], None]("afford_writes")
# Pay for this unit's page, which had these counts.
END_PAGE = Procedure[[int, Counts], None]("end_page")

# Wait for permission to read this many rows, from the source if the first flag is set and otherwise from the target.
# The reply is the source's limit in rows a second. With the second flag, the read is a page that will be cut to fit it.
BEGIN_READ = Procedure[[int, bool, bool], float]("begin_read")
# The read of that side has ended, so another may begin.
END_READ = Procedure[[bool], None]("end_read")
# Take the read units that a read has used from the budget.
PAY_FOR_READS = Procedure[[int], None]("pay_for_reads")
# Wait for permission to send this many write units to this table. The last two arguments count the writes that were
# accepted and throttled since the last call. The reply is how many units to ask for next time.
ACQUIRE_WRITE_UNITS = Procedure[[str, int, int, int], int]("acquire_write_units")

# Run the `on_request` of this task's assignment with this text.
REQUEST = Procedure[[Task, str], None]("request")
# Run the `before_change` of this task's assignment with this flag.
CHECK_BEFORE_CHANGE = Procedure[[Task, bool], None]("check_before_change")
# Look up these hashes of keys in the `index` of this task's assignment.
LOOK_UP = Procedure[[Task, Hashes], tuple[Ints, Ints]]("look_up")

# Report the progress since the last heartbeat by unit id, and how many units are waiting for what. This saves nothing.
HEARTBEAT = Procedure[[dict[int, Receipt], Counter[str]], HeartbeatReply]("heartbeat")
# Save these receipts by unit id, together with the files that they produced.
CHECKPOINT = Procedure[[dict[int, Receipt], list[EncodedFile | UploadedFile]], None]("checkpoint")
# Save this file at once, whatever becomes of the unit that produced it.
SAVE_NOW = Procedure[[EncodedFile], None]("save_now")
