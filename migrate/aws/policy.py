"""Generates the least IAM policy that lets every command run on one playbook. `check` prints it."""

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from typing import Any

from migrate.aws import streams
from migrate.aws.monitoring import dashboard_name, name_prefix, topic_of
from migrate.aws.restores import DRILL_PREFIX
from migrate.config.endpoint import Endpoint
from migrate.config.playbook import Playbook, Step
from migrate.config.service_settings import Protection
from migrate.keyspaces.quotas import RECORDS_TABLE

Grant = tuple[str, list[str], list[str]]  # a statement's name, its actions and its resources

_OPTIONAL_READS = [
    "application-autoscaling:DescribeScalableTargets",
    "application-autoscaling:DescribeScalingPolicies",
    "cloudwatch:GetMetricData",
    "servicequotas:ListServiceQuotas",
]
_S3_REMOVAL = ["s3:AbortMultipartUpload", "s3:DeleteObject"]
_KEY_USE = [
    f"kms:{each}" for each in ("CreateGrant", "Decrypt", "DescribeKey", "Encrypt", "GenerateDataKey*", "ReEncrypt*")
]
_SCALING = [
    *(
        f"application-autoscaling:{each}"
        for each in ("DeleteScalingPolicy", "DeregisterScalableTarget", "PutScalingPolicy", "RegisterScalableTarget")
    ),
    *(f"cloudwatch:{each}" for each in ("DeleteAlarms", "DescribeAlarms", "PutMetricAlarm")),
]
_SCALING_ROLE = "cassandra.application-autoscaling.amazonaws.com/AWSServiceRoleForApplicationAutoScaling_CassandraTable"
# AWS's guide gives this role's name both with and without "Amazon".
_REPLICATION_ROLE = "replication.cassandra.amazonaws.com/AWSServiceRoleFor*KeyspacesReplication"
_MULTI_REGION_TWINS = {
    **{
        f"cassandra:{each}": f"cassandra:{each}MultiRegionResource"
        for each in ("Alter", "Create", "Drop", "Modify", "Select")
    },
    "cassandra:Restore": "cassandra:RestoreMultiRegionTable",
    "cassandra:TagResource": "cassandra:TagMultiRegionResource",
}
_STREAM_ROLE = "cassandra-streams.amazonaws.com/AWSServiceRoleForAmazonKeyspacesCDC"


def protects(playbook: Playbook) -> bool:
    """Whether the playbook has the protect step, or protect settings for the keyspace or for any table."""
    sections = [playbook, *playbook.tables.values()]
    return Step.PROTECT in playbook.steps or any("protect" in each.model_fields_set for each in sections)


def sets_alarms(playbook: Playbook) -> bool:
    return protects(playbook) and any(each.alarms for each in _protections(playbook))


def iam_policy(
    playbook: Playbook,
    tables: Sequence[str] = (),
    buckets: Collection[str] = (),
    account: str | None = None,
    scratch: str | None = None,
    state: str | None = None,
    regions: Sequence[str] = (),
) -> dict[str, Any] | None:
    """Returns the policy, or None if the playbook needs nothing from AWS.

    `tables` narrows it to those target tables. `scratch` is the name prefix of the keyspaces of `check --live`. `state`
    is the URL of a --dir in S3. `regions` are those that the target's keyspace has already, if it is multi-Region.
    """
    playbook.require("target")
    source, target = playbook.source, playbook.target
    ends = [end for end in (source, target) if end and end.capabilities.managed]
    grants: list[Grant] = []
    if ends:
        system = sorted({_Arns(end, account).keyspace("system*") for end in ends})
        grants.append(("ReadSystemTables", ["cassandra:Select"], system))
        # The public name may resolve to a VPC endpoint too, and without these that lists no peers.
        grants.append(("ListVpcEndpointPeers", ["ec2:DescribeNetworkInterfaces", "ec2:DescribeVpcEndpoints"], ["*"]))
    if source in ends:
        grants.append(
            (
                "ReadSource",
                _cassandra("Select", "SelectMultiRegionResource"),
                _Arns(source, account).tables(playbook.keyspace),
            )
        )
    if target and target in ends:
        arns = _Arns(target, account)
        grants += _migration_grants(playbook, arns, tables, scratch)
        grants += _protect_grants(playbook, arns) if protects(playbook) else []
        if every_region := list(dict.fromkeys([*playbook.regions, *regions])):
            grants += list(_multi_region_grants(grants, playbook, arns, every_region))
    s3 = f"arn:{_partition(ends[-1] if ends else source)}:s3:::"
    if state:
        location = s3 + state.removeprefix("s3://")
        grants.append(("ListTheDirectory", ["s3:ListBucket"], [location.partition("/")[0]]))
        grants.append(("KeepTheDirectory", [*_S3_REMOVAL, "s3:GetObject", "s3:PutObject"], [f"{location}/*"]))
    if buckets:
        names = [s3 + bucket for bucket in sorted(buckets)]
        grants.append(("ListOffloadBuckets", ["s3:ListBucket"], names))
        grants.append(("StoreOffloadedValues", ["s3:GetObject", "s3:PutObject"], [f"{name}/*" for name in names]))
        folders = [f"{name}/{prefix}{playbook.keyspace}/*" for name in names for prefix in ("", "*/")]
        grants.append(("RemoveUnusedOffloadedValues", _S3_REMOVAL, folders))
    statements = [
        {"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources}
        for name, actions, resources in grants
        if resources
    ]
    return {"Version": "2012-10-17", "Statement": statements} if statements else None


class _Arns:
    def __init__(self, endpoint: Endpoint, account: str | None) -> None:
        self._partition, self.region, self._account = _partition(endpoint), endpoint.region, account or "*"

    def of(self, service: str, resource: str, *, regional: bool = True) -> str:
        return f"arn:{self._partition}:{service}:{self.region if regional else ''}:{self._account}:{resource}"

    def service_role(self, role: str) -> str:
        return self.of("iam", f"role/aws-service-role/{role}", regional=False)

    def in_region(self, region: str) -> "_Arns":
        other = copy(self)
        other.region = region
        return other

    def keyspace(self, path: str) -> str:
        return self.of("cassandra", f"/keyspace/{path}")

    def tables(self, keyspace: str, names: Sequence[str] = ()) -> list[str]:
        return [self.keyspace(f"{keyspace}/table/{name}") for name in names or ["*"]]


def _migration_grants(playbook: Playbook, arns: _Arns, names: Sequence[str], scratch: str | None) -> Iterator[Grant]:
    keyspace, tables = arns.keyspace(f"{playbook.target_keyspace}/"), arns.tables(playbook.target_keyspace, names)
    own_table = arns.tables(playbook.target_keyspace, [RECORDS_TABLE])
    settings = [playbook, *playbook.tables.values()]
    yield "CreateKeyspaceAndTypes", ["cassandra:Create"], [keyspace]
    yield "FillTables", _cassandra("Alter", "Create", "Modify", "Select"), tables
    yield "DropTablesOnReset", ["cassandra:Drop"], tables
    yield "KeepTheToolkitsTable", _cassandra("Create", "Modify", "Select"), own_table
    if any(each.tags for each in settings):
        yield "Tag", ["cassandra:TagResource"], [keyspace, *tables]
    yield "UseEncryptionKeys", _KEY_USE, sorted({each.encryption_key for each in settings if each.encryption_key})
    yield "TurnOnStreams", ["iam:CreateServiceLinkedRole"], [arns.service_role(_STREAM_ROLE)]
    yield "FollowStreamsBack", _cassandra(*streams.ACTIONS), [f"{table}/stream/*" for table in tables]
    yield "OptionalReads", _OPTIONAL_READS, ["*"]
    if scratch:
        actions = _cassandra("Alter", "Create", "Drop", "Modify", "Select")
        yield "ScratchKeyspaces", actions, [arns.keyspace(f"{scratch}*")]


def _multi_region_grants(
    grants: Sequence[Grant], playbook: Playbook, arns: _Arns, regions: Sequence[str]
) -> Iterator[Grant]:
    """Extends the grants on the target's keyspace to all its Regions, and adds the multi-Region twin of each action."""
    home, ours = arns.keyspace(""), (arns.keyspace(f"{playbook.target_keyspace}/"), arns.keyspace("system*"))
    adding = (
        "AddRegions",
        _cassandra("Alter", "Create", "Modify", "Select"),
        [arns.keyspace(f"{playbook.target_keyspace}/*")],
    )
    for name, actions, resources in [*grants, *[adding] * bool(playbook.regions)]:
        paths = [each.removeprefix(home) for each in resources if each.startswith(ours)]
        twins = [_MULTI_REGION_TWINS[each] for each in actions if each in _MULTI_REGION_TWINS]
        everywhere = [arns.in_region(region).keyspace(path) for region in regions for path in paths]
        yield f"{name}InEveryRegion", [*actions, *twins], everywhere
    role = arns.of("iam", f"role/aws-service-role/{_REPLICATION_ROLE}", regional=False)
    yield "CreateTheReplicationRole", ["iam:CreateServiceLinkedRole"], [role]


def _protect_grants(playbook: Playbook, arns: _Arns) -> Iterator[Grant]:
    keyspace, shared, wanted = playbook.target_keyspace, playbook.protect, _protections(playbook)
    if sets_alarms(playbook):
        yield "SetAlarms", ["cloudwatch:PutMetricAlarm"], [arns.of("cloudwatch", f"alarm:{name_prefix(keyspace)}-*")]
        topic = topic_of(keyspace, shared)
        exists = topic.startswith("arn:")
        if actions := ["sns:CreateTopic"] * (not exists) + ["sns:Subscribe"] * bool(shared.emails):
            yield "SetUpTheTopic", actions, [topic if exists else arns.of("sns", topic)]
        yield "ProbeSns", ["sns:ListTopics"], ["*"]
    if shared.dashboard:
        dashboard = arns.of("cloudwatch", f"dashboard/{dashboard_name(keyspace, arns.region)}", regional=False)
        yield "SetUpTheDashboard", ["cloudwatch:PutDashboard"], [dashboard]
    scales = any(each.auto_scaling.read or each.auto_scaling.write for each in wanted)
    if scales:
        yield "SetUpAutoScaling", _SCALING, ["*"]
        yield "CreateServiceRoles", ["iam:CreateServiceLinkedRole"], [arns.service_role(_SCALING_ROLE)]
    if any(each.drill for each in wanted):
        yield "RestoreTables", _cassandra("Restore", "Select"), [arns.keyspace(f"{keyspace}/*")]
        yield "DropRestoredTables", ["cassandra:Drop"], arns.tables(keyspace, [f"{DRILL_PREFIX}*"])


def _protections(playbook: Playbook) -> list[Protection]:
    playbook.require("protect")
    return [playbook.protect, *map(playbook.protection, playbook.tables)]


def _cassandra(*actions: str) -> list[str]:
    return [f"cassandra:{action}" for action in actions]


def _partition(endpoint: Endpoint) -> str:
    region = endpoint.region or ""
    if region.startswith("cn-"):
        return "aws-cn"
    return "aws-us-gov" if region.startswith("us-gov-") else "aws"
