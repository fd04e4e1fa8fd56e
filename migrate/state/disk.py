"""The room that a migration's own files take."""

# An allowance, not a measurement: the fingerprints of the copy and of both sides of a verify, and their join's spill.
DISK_BYTES_PER_ROW = 200
