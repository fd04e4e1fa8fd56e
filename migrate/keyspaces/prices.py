"""List prices in US dollars, from the price list that AWS published on `PUBLISHED`."""

from dataclasses import dataclass

PUBLISHED = "2025-11-05"
DEFAULT_REGION = "us-east-1"


@dataclass(frozen=True)
class Prices:
    million_writes: float  # on demand
    million_reads: float
    write_unit_hour: float  # provisioned
    read_unit_hour: float
    storage_gb_month: float  # one uncompressed copy: the price covers replication
    recovery_gb_month: float
    million_ttl_deletes: float
    restored_gb: float


BY_REGION = {
    "af-south-1": Prices(0.8389, 0.1683, 0.00087465, 0.00017493, 0.33677, 0.2618, 0.3689, 0.2023),
    "ap-east-1": Prices(0.785, 0.155, 0.000814, 0.0001628, 0.3135, 0.2508, 0.345, 0.1881),
    "ap-northeast-1": Prices(0.715, 0.1425, 0.000742, 0.0001484, 0.285, 0.228, 0.315, 0.171),
    "ap-northeast-2": Prices(0.68, 0.1355, 0.0007049, 0.00014098, 0.27075, 0.2166, 0.2975, 0.16245),
    "ap-south-1": Prices(0.71, 0.1425, 0.00074, 0.000148, 0.285, 0.228, 0.3125, 0.171),
    "ap-southeast-1": Prices(0.71, 0.1425, 0.00074, 0.000148, 0.285, 0.228, 0.3125, 0.171),
    "ap-southeast-2": Prices(0.71, 0.1425, 0.00074, 0.000148, 0.285, 0.228, 0.3125, 0.171),
    "ap-southeast-7": Prices(0.639, 0.1283, 0.000666, 0.0001332, 0.2565, 0.2052, 0.2813, 0.1539),
    "ca-central-1": Prices(0.6875, 0.1375, 0.000715, 0.000143, 0.275, 0.22, 0.3025, 0.165),
    "eu-central-1": Prices(0.7625, 0.1525, 0.000793, 0.0001586, 0.306, 0.2448, 0.3355, 0.1836),
    "eu-north-1": Prices(0.67, 0.1345, 0.000698, 0.00014, 0.269, 0.21, 0.295, 0.162),
    "eu-west-1": Prices(0.705, 0.1415, 0.000735, 0.000147, 0.283, 0.22, 0.31, 0.17),
    "eu-west-2": Prices(0.7423, 0.1487, 0.000772, 0.0001544, 0.29715, 0.23772, 0.3275, 0.17829),
    "eu-west-3": Prices(0.7423, 0.1487, 0.000772, 0.0001544, 0.29715, 0.23772, 0.3275, 0.17829),
    "me-south-1": Prices(0.775, 0.1555, 0.0008085, 0.0001617, 0.3113, 0.242, 0.3425, 0.187),
    "sa-east-1": Prices(0.9375, 0.1875, 0.000975, 0.000195, 0.375, 0.3, 0.4125, 0.225),
    "us-east-1": Prices(0.625, 0.125, 0.00065, 0.00013, 0.25, 0.2, 0.275, 0.15),
    "us-east-2": Prices(0.625, 0.125, 0.00065, 0.00013, 0.25, 0.2, 0.275, 0.15),
    "us-gov-east-1": Prices(0.75, 0.15, 0.00078, 0.000156, 0.3, 0.24, 0.33, 0.18),
    "us-gov-west-1": Prices(0.75, 0.15, 0.00078, 0.000156, 0.3, 0.24, 0.33, 0.18),
    "us-west-1": Prices(0.695, 0.1395, 0.000725, 0.000145, 0.28, 0.224, 0.3075, 0.168),
    "us-west-2": Prices(0.625, 0.125, 0.00065, 0.00013, 0.25, 0.2, 0.275, 0.15),
}


def list_prices(region: str | None) -> Prices:
    """Return a region's prices, or those of the default region if we have none for it."""
    return BY_REGION.get(region or DEFAULT_REGION, BY_REGION[DEFAULT_REGION])
