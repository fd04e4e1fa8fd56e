"""The kinds of task whose files one part of `verify` leaves for another. Journals store these names."""

from migrate.state.units import COPY

SYNC = "sync"
REPAIR = "repair"
FILL = "fill"  # the part of a repair that writes missing rows from a scan
FOLLOW = "follow"
FOLLOW_REPAIR = "follow-repair"  # the writes of `follow` that a comparison has asked for, and not the feed
LAST_SCAN = "verified-source"  # holds the files of a finished scan of the source, for a repair or a cut-over

WRITING_KINDS = COPY, SYNC, REPAIR, FOLLOW  # the tasks that write to the target, and so can reject rows
