import json
from http.server import BaseHTTPRequestHandler

import pytest
from botocore.stub import Stubber

from migrate.aws import apis
from migrate.aws.policy import iam_policy
from migrate.config.endpoint import Endpoint
from migrate.steps.check import api_checks
from tests.support.sessions import dead_port, serving

SERVICE = Endpoint.parse("keyspaces://us-east-2")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    with dead_port() as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield


def test_each_api_is_asked_a_valid_question(monkeypatch):
    names = ["sts", "keyspaces", "service-quotas", "cloudwatch", "application-autoscaling"]
    stubs = {name: Stubber(apis.client(SERVICE, name)) for name in names}
    stubs["sts"].add_response("get_caller_identity", {"Account": "111122223333"})
    stubs["keyspaces"].add_response("list_keyspaces", {"keyspaces": []})
    stubs["service-quotas"].add_client_error("get_service_quota", "NoSuchResourceException")
    stubs["service-quotas"].add_response("get_aws_default_service_quota", {"Quota": {"Value": 40000.0}})
    stubs["cloudwatch"].add_response("get_metric_data", {})
    stubs["application-autoscaling"].add_client_error("describe_scalable_targets", "AccessDeniedException")
    for stub in stubs.values():
        stub.activate()
    monkeypatch.setattr(apis, "client", lambda _, name: stubs[name].client)

    checks = {check.name: check for check in api_checks(apis.survey(SERVICE), write_units=50_000)}

    assert [checks[name].status for name in names] == ["ok", "ok", "warning", "ok", "warning"]
    assert checks["sts"].detail == "Account 111122223333."
    assert "40,000 write units" in checks["service-quotas"].detail
    assert "DescribeScalableTargets failed: AccessDeniedException" in checks["application-autoscaling"].detail


def test_silent_apis_are_left_behind(monkeypatch):
    with dead_port(silent=True) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        clients = {name: apis.client(SERVICE, name) for name in apis._QUESTIONS}
        monkeypatch.setattr(apis, "client", lambda _, name: clients[name])
        answers = apis.survey(SERVICE, patience=0.3)
    assert {answer.problem for answer in answers.values()} == {"no answer in 0.3 s"}


def test_a_proxys_refusal_is_a_problem_not_a_crash(monkeypatch):
    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(403)

    with serving(lambda client: Refuse(client, ("127.0.0.1", 0), None)) as port:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        answers = apis.survey(SERVICE, patience=60)
    assert len(answers) == 5
    assert all(answer.problem for answer in answers.values())


def test_nothing_is_called_for_a_host_that_is_not_aws(monkeypatch):
    monkeypatch.delattr(apis, "client")
    assert apis.survey(Endpoint.parse("keyspaces://localhost:9142?region=us-east-2")) == {}


@pytest.mark.parametrize("region", ["us-east-2", "il-central-1", "cn-north-1", "us-gov-west-1"])
def test_the_api_has_the_same_name_as_the_cql_endpoint(monkeypatch, region):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # the client is only built, never called
    endpoint = Endpoint.parse(f"keyspaces://{region}")
    assert apis.client(endpoint, "keyspaces").meta.endpoint_url == f"https://{endpoint.hosts[0][0]}"


def test_the_policy_is_scoped_to_the_playbook():
    policy = iam_policy(Endpoint.parse("keyspaces://cn-north-1"), "shop", ["orders"], "111122223333")
    writes = [each["Resource"] for each in policy["Statement"] if "cassandra:Modify" in each["Action"]]
    assert writes == [["arn:aws-cn:cassandra:cn-north-1:111122223333:/keyspace/shop/table/orders"]]
    assert "cassandra:Drop" not in json.dumps(policy)
    assert "arn:aws:cassandra:us-east-2:*:/keyspace/shop/table/*" in json.dumps(iam_policy(SERVICE, "shop", []))
