"""The IAM policy that one playbook needs."""

from collections.abc import Sequence
from typing import Any

from migrate.config.endpoint import Endpoint

_OPTIONAL_READS = [
    "application-autoscaling:DescribeScalableTargets",
    "cloudwatch:GetMetricData",
    "servicequotas:GetAWSDefaultServiceQuota",
    "servicequotas:GetServiceQuota",
]


def iam_policy(
    target: Endpoint, keyspace: str, tables: Sequence[str], account: str | None = None, scratch: str | None = None
) -> dict[str, Any]:
    """Enough to create, fill and verify `tables`, or with none, any table of the keyspace.

    It can drop nothing but the keyspaces whose names start with `scratch`.
    """
    root = f"arn:{_partition(target.region or '')}:cassandra:{target.region}:{account or '*'}:/keyspace"
    table_arns = [f"{root}/{keyspace}/table/{name}" for name in tables or ["*"]]
    statements = {
        "ReadSystemTables": (["cassandra:Select"], [f"{root}/system*"]),
        "CreateKeyspaceAndTypes": (["cassandra:Create"], [f"{root}/{keyspace}/"]),
        "FillTables": (["cassandra:Alter", "cassandra:Create", "cassandra:Modify", "cassandra:Select"], table_arns),
        # The public name may resolve to a VPC endpoint too, and without these that lists no peers.
        "ListVpcEndpointPeers": (["ec2:DescribeNetworkInterfaces", "ec2:DescribeVpcEndpoints"], ["*"]),
        "OptionalReads": (_OPTIONAL_READS, ["*"]),
    }
    if scratch:
        actions = [f"cassandra:{action}" for action in ("Alter", "Create", "Drop", "Modify", "Select")]
        statements["ScratchKeyspaces"] = (actions, [f"{root}/{scratch}*"])
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
            for name, (actions, resources) in statements.items()
        ],
    }


def _partition(region: str) -> str:
    if region.startswith("cn-"):
        return "aws-cn"
    return "aws-us-gov" if region.startswith("us-gov-") else "aws"
