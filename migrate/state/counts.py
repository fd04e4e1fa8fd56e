"""The names of what receipts and results count. Journals store these values, so they must never change."""

from collections import Counter
from enum import StrEnum


class Count(StrEnum):
    """Each is a number of rows, unless its name or its comment says otherwise."""

    READ = "read"
    EXPIRING = "expiring"  # have a TTL that could be read
    UNKNOWN_EXPIRY = "unknown_expiry"  # have an expiry that the cluster could not tell
    UNKNOWN_KEY_ONLY = "unknown_key_only"  # those of them in which that is the expiry of the key

    # What the requests cost.
    READ_UNITS = "read_units"
    WRITE_UNITS = "write_units"
    EXPIRY_READS = "expiry_reads"  # reads by key of expiring rows, in search of their hidden expiries
    THROTTLES = "throttles"  # writes that were throttled
    TARGET_SCAN_BYTES = "target_scan_bytes"  # what a scan of the same rows on the target would be charged for

    # What a copy did with each row that it read.
    WRITTEN = "written"
    REJECTED = "rejected"  # a transform failed on it, or the target could not take it
    FILTERED = "filtered"  # a transform left it out
    EXPIRED = "expired"  # between its read and its write
    NEVER_EXPIRING = "lasting"  # in `age_out` mode, where such a row would never reach the target

    # What the transforms did during a scan for fingerprints.
    KEY_CHANGED = "moved"  # by a transform that cannot be reversed
    TRANSFORM_FAILED = "failed"

    # What a comparison found.
    MISSING = "missing"
    EXTRA = "extra"
    DIFFERENT = "different"
    CHANGING = "changing"  # differed, but changed again at every read
    UNTIMED = "untimed"  # were compared, but not in every expiry

    # What a repair, a pass of `sync` or a rollback did.
    INSERTED = "inserted"
    UPDATED = "updated"
    DELETED = "deleted"
    LEFT = "left"  # still differ afterwards

    # What a rollback found before it wrote anything.
    FOUND_MISSING = "found_missing"
    FOUND_EXTRA = "found_extra"
    FOUND_DIFFERENT = "found_different"
    CONFLICTS = "conflicts"
    SOURCE_ONLY = "source_only"  # those of the conflicts that have changed only on the source

    # What `undo` did.
    RESTORED = "restored"
    CHANGED_SINCE = "changed_since"  # were left alone, because someone had changed them since they were saved


# The keys are members of `Count`, except that a sample adds names of its own, such as one for each column.
Counts = Counter[str]
