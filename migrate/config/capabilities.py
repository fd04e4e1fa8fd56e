"""What a kind of endpoint can do, so that other code asks about a trait and never about a product."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    managed: bool  # the service's DDL dialect, asynchronous DDL, and TTL and timestamps as table settings
    limited: bool  # the service's limits on sizes, columns per write, and rates per partition and connection
    ordered_scans: bool  # scans follow token and clustering order, so one can resume inside a partition
    writes_per_request: int  # above 1, writes travel in unlogged batches


# The service meters and throttles each member of a batch, and a throttled batch would be paid for twice.
KEYSPACES = Capabilities(managed=True, limited=True, ordered_scans=False, writes_per_request=1)
# Cassandra logs a warning for each batch that spans more than ten partitions, and larger ones are no faster.
CASSANDRA = Capabilities(managed=False, limited=False, ordered_scans=True, writes_per_request=10)
