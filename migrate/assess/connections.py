"""How many connections the application needs."""

from dataclasses import dataclass
from math import ceil

PLANNED_REQUESTS = 500  # a second on each connection: AWS's advice, which leaves room under the limit for bursts
_PUBLIC_PEERS = 9
_VPC_ZONES = (2, 3)  # a VPC endpoint shows one peer for each of its availability zones


@dataclass(frozen=True)
class Connections:
    requests_per_second: float
    peers: int
    total: int
    per_peer: int
    per_peer_by_vpc_zones: dict[int, int]


def plan_connections(requests_per_second: float, peers: int | None = None) -> Connections:
    total = max(ceil(requests_per_second / PLANNED_REQUESTS), 1)
    peers = peers or _PUBLIC_PEERS
    by_zones = {zones: ceil(total / zones) for zones in _VPC_ZONES}
    return Connections(requests_per_second, peers, total, ceil(total / peers), by_zones)
