import json
from dataclasses import astuple

import pytest

from migrate.keyspaces.prices import BY_REGION, list_prices
from tests.support.corpus import OWN_CORPUS

AWS_FILES = OWN_CORPUS.parents[2] / "shared" / "corpus"
# The names of the fields of `Prices` in AWS's file, with the number of units that each field is the price of.
ITEMS = {
    "MCS-WriteUnits": 1e6,
    "MCS-ReadUnits": 1e6,
    "Provisioned Write Units": 1,
    "Provisioned Read Units": 1,
    "AmazonMCS - Indexed DataStore per GB-Mo": 1,
    "Point-In-Time-Restore PITR Backup Storage per GB-Mo": 1,
    "Time to Live": 1e6,
    "Backup Restore Size per GB": 1,
}


def test_each_region_has_its_own_prices():
    writes = {region: list_prices(region).million_writes for region in ("sa-east-1", "eu-central-1", "us-gov-west-1")}
    assert (len(BY_REGION), writes) == (22, {"sa-east-1": 0.9375, "eu-central-1": 0.7625, "us-gov-west-1": 0.75})


@pytest.mark.skipif(not (AWS_FILES / "mcs.json").exists(), reason="AWS's price list is not here")
def test_prices_are_those_of_the_published_list():
    codes = json.loads((AWS_FILES / "mcs-regions.json").read_text())
    codes |= {"AWS GovCloud (US-East)": "us-gov-east-1", "AWS GovCloud (US)": "us-gov-west-1"}
    for name, listed in json.loads((AWS_FILES / "mcs.json").read_text())["regions"].items():
        expected = [float(listed[item]["price"]) * units for item, units in ITEMS.items()]
        assert list(astuple(BY_REGION[codes[name]])) == pytest.approx(expected), name
