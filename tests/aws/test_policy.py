from fnmatch import fnmatchcase

import pytest

from migrate.aws.policy import iam_policy
from migrate.config.playbook import load_playbook

KEY = "arn:aws:kms:us-east-2:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
SHOP = "arn:aws:cassandra:us-east-2:111122223333:/keyspace/shop"


def allows(policy, action, resource):
    return any(
        action in each["Action"] and any(fnmatchcase(resource, pattern) for pattern in each["Resource"])
        for each in policy["Statement"]
    )


def playbook(**keys):
    ends = {"source": "cassandra://cass-1", "target": "keyspaces://us-east-2", "keyspace": "shop"}
    return load_playbook(None, **ends | keys)


def test_the_policy_is_scoped_to_the_playbook():
    policy = iam_policy(playbook(target="keyspaces://cn-north-1"), ["orders"], account="111122223333")
    tables = "arn:aws-cn:cassandra:cn-north-1:111122223333:/keyspace/shop/table"
    for action in ("cassandra:Modify", "cassandra:Drop"):
        assert allows(policy, action, f"{tables}/orders")
        assert not allows(policy, action, f"{tables}/users")


@pytest.mark.parametrize(
    ("keys", "action", "resource"),
    [
        ({"tags": {"a": "b"}}, "cassandra:TagResource", f"{SHOP}/"),
        ({"tables": {"t": {"encryption_key": KEY}}}, "kms:CreateGrant", KEY),
        ({"steps": ["protect"]}, "sns:CreateTopic", "arn:aws:sns:us-east-2:111122223333:keyspaces-shop"),
        (
            {"steps": ["protect"]},
            "cloudwatch:PutMetricAlarm",
            "arn:aws:cloudwatch:us-east-2:111122223333:alarm:keyspaces-shop-t-UserErrors",
        ),
        (
            {"protect": {"alarms": False}},
            "cloudwatch:PutDashboard",
            "arn:aws:cloudwatch::111122223333:dashboard/keyspaces-shop-us-east-2",
        ),
        ({"tables": {"t": {"protect": {"drill": True}}}}, "cassandra:Restore", f"{SHOP}/table/t"),
        ({"protect": {"drill": True}}, "cassandra:Drop", f"{SHOP}/table/migrate_drill_t_856a5aa8"),
        (
            {"protect": {"auto_scaling": {"read": {"min": 1, "max": 2}}}},
            "application-autoscaling:PutScalingPolicy",
            "*",
        ),
    ],
)
def test_a_permission_is_there_only_if_the_playbook_calls_for_it(keys, action, resource):
    assert allows(iam_policy(playbook(**keys), ["t"]), action, resource)
    assert not allows(iam_policy(playbook(), ["t"]), action, resource)


def test_the_way_back_can_turn_on_and_read_the_tables_streams():
    policy = iam_policy(playbook(), ["t"])
    role = "role/aws-service-role/cassandra-streams.amazonaws.com/AWSServiceRoleForAmazonKeyspacesCDC"
    assert allows(policy, "iam:CreateServiceLinkedRole", f"arn:aws:iam::111122223333:{role}")
    for action in ("cassandra:GetStream", "cassandra:GetShardIterator", "cassandra:GetRecords"):
        assert allows(policy, action, f"{SHOP}/table/t/stream/2026-05-11T21:21:33.291")
        assert not allows(policy, action, f"{SHOP}/table/other/stream/2026-05-11T21:21:33.291")


@pytest.mark.parametrize("tables", [[], ["orders"]])
def test_the_toolkits_own_table_is_covered_however_narrow_the_policy(tables):
    policy = iam_policy(playbook(keyspace="old", target_keyspace="shop"), tables)
    for action in ("cassandra:Create", "cassandra:Select", "cassandra:Modify"):
        assert allows(policy, action, f"{SHOP}/table/keyspaces_migrate_tables")


def test_only_the_keyspaces_own_offloaded_objects_may_be_deleted():
    policy = iam_policy(playbook(), buckets={"blobs"})
    keys = ["shop/t/00", "moved/shop/t/00", "workshop/t/00", "backups/00"]
    assert [allows(policy, "s3:DeleteObject", f"arn:aws:s3:::blobs/{key}") for key in keys] == [
        True,
        True,
        False,
        False,
    ]


def test_a_rollback_only_reads_the_service():
    policy = iam_policy(playbook(source="keyspaces://us-east-2", target="cassandra://cass-1"))
    assert allows(policy, "cassandra:Select", f"{SHOP}/table/orders")
    assert {action for each in policy["Statement"] for action in each["Action"] if "cassandra" in action} == {
        "cassandra:Select",
        "cassandra:SelectMultiRegionResource",
    }


def test_a_directory_in_s3_is_in_the_policy():
    policy = iam_policy(playbook(), state="s3://moves/shop")
    assert allows(policy, "s3:ListBucket", "arn:aws:s3:::moves")
    for action in ("s3:GetObject", "s3:PutObject", "s3:DeleteObject"):
        assert allows(policy, action, "arn:aws:s3:::moves/shop/state/shop/journal.sqlite")
        assert not allows(policy, action, "arn:aws:s3:::moves/shopping")


def test_two_clusters_need_a_policy_only_for_a_bucket():
    trial = playbook(target="cassandra://cass-2")
    assert iam_policy(trial) is None
    policy = iam_policy(trial, buckets={"blobs"})
    assert allows(policy, "s3:ListBucket", "arn:aws:s3:::blobs")
    assert all(allows(policy, action, "arn:aws:s3:::blobs/shop/t/00") for action in ("s3:GetObject", "s3:PutObject"))


def test_a_multi_region_keyspace_gets_the_twin_of_each_action_in_every_region():
    keys = {"regions": ["us-east-2", "eu-west-1"], "tags": {"a": "b"}, "protect": {"drill": True}}
    policy, abroad = iam_policy(playbook(**keys), account="111122223333"), SHOP.replace("us-east-2", "eu-west-1")
    twins = [f"{each}MultiRegionResource" for each in ("Alter", "Create", "Drop", "Modify", "Select", "Tag")]
    for action in (*twins, "RestoreMultiRegionTable", "Create", "Modify"):
        assert all(allows(policy, f"cassandra:{action}", f"{each}/table/t") for each in (SHOP, abroad))
        assert not allows(policy, f"cassandra:{action}", f"{abroad}s/table/t")
    assert allows(policy, "cassandra:AlterMultiRegionResource", f"{abroad}/")
    role = "replication.cassandra.amazonaws.com/AWSServiceRoleForKeyspacesReplication"
    assert allows(policy, "iam:CreateServiceLinkedRole", f"arn:aws:iam::111122223333:role/aws-service-role/{role}")
    assert "MultiRegion" not in str(iam_policy(playbook()))
