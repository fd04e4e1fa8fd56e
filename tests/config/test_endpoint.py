import pickle
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.config.capabilities import CASSANDRA, KEYSPACES
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError

VPC = "vpce-0a1b.cassandra.eu-west-1.vpce.amazonaws.com"


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("cassandra://cass-1", [("cass-1", 9042)]),
        (" CASSANDRA://Cass-1.Internal:9043/ ", [("cass-1.internal", 9043)]),
        ("cassandra://a:1,b,c:3", [("a", 1), ("b", 1), ("c", 3)]),
        ("cassandra://[2001:DB8:0::1]:9043,[::1]", [("2001:db8::1", 9043), ("::1", 9043)]),
        ("keyspaces://us-east-2", [("cassandra.us-east-2.amazonaws.com", 9142)]),
        ("keyspaces://il-central-1", [("cassandra.il-central-1.api.aws", 9142)]),
        ("keyspaces://cn-north-1", [("cassandra.cn-north-1.amazonaws.com.cn", 9142)]),
        ("keyspaces://us-gov-west-1", [("cassandra.us-gov-west-1.amazonaws.com", 9142)]),
        (f"keyspaces://{VPC}", [(VPC, 9142)]),
        ("keyspaces://127.0.0.1:1?region=us-east-2", [("127.0.0.1", 1)]),
    ],
)
def test_hosts(url, hosts):
    endpoint = Endpoint.parse(url)
    assert list(endpoint.hosts) == hosts
    assert Endpoint.parse(str(endpoint)) == endpoint == pickle.loads(pickle.dumps(endpoint))


def test_options_and_files():
    endpoint = Endpoint.parse("cassandra://me@corp@h?dc=US%20East&ca=a@b+c.pem&cert=/c.pem&key=~/k.pem", Path("/base"))
    assert (endpoint.user, endpoint.data_center, endpoint.tls) == ("me@corp", "US East", True)
    assert (endpoint.ca, endpoint.cert, endpoint.key) == (
        Path("/base/a@b+c.pem"),
        Path("/c.pem"),
        Path.home() / "k.pem",
    )
    assert endpoint.capabilities is CASSANDRA
    assert Endpoint.parse(str(endpoint)) == endpoint


def test_an_address_map_and_server_names():
    pairs = "10.0.0.1=Localhost:19042,10.0.0.1:9043=other,[2001:db8::1]:9042=[::1]"
    endpoint = Endpoint.parse(f"cassandra://h?address_map={pairs}&server_name=a.test,Ada%20Lovelace")
    listed = [("10.0.0.1", 9042), ("10.0.0.1", 9043), ("2001:db8::1", 9042), ("10.0.0.2", 9042)]
    assert list(map(endpoint.mapped, listed)) == [("localhost", 19042), ("other", 9043), ("::1", 9042), listed[3]]
    assert (endpoint.server_names, endpoint.tls) == (("a.test", "Ada Lovelace"), True)
    assert Endpoint.parse(str(endpoint)) == endpoint


def test_any_address_map_is_read_or_clearly_refused():
    random, read = Random(0), 0
    for _ in range(2000):
        text = "".join(
            random.choices(["a", "b.c", "[::1]", ":1", ":0", "=", "=", ",", "[", "%00"], k=random.randint(1, 7))
        )
        with suppress(InputError):
            endpoint = Endpoint.parse(f"cassandra://h?address_map={text}")
            read += 1
            assert Endpoint.parse(str(endpoint)) == endpoint
    assert read


def test_a_user_selects_the_service_specific_login():
    assert Endpoint.parse("keyspaces://us-east-2?profile=prod").uses_sigv4
    endpoint = Endpoint.parse("keyspaces://loader-at-111122223333@us-east-2")
    assert (endpoint.uses_sigv4, endpoint.tls, endpoint.capabilities) == (False, True, KEYSPACES)


def test_only_aws_names_are_on_aws():
    assert Endpoint.parse(f"keyspaces://{VPC}").on_aws
    assert not Endpoint.parse("keyspaces://localhost?region=eu-west-1").on_aws
    assert not Endpoint.parse("keyspaces://cassandra.eu-west-1.amazonaws.com.example?region=eu-west-1").on_aws


def test_identity_ignores_the_login_and_route_but_not_the_place():
    def identity(url):
        return Endpoint.parse(url).identity

    assert identity("keyspaces://eu-west-1") == identity(f"keyspaces://u@{VPC}") != identity("keyspaces://us-east-1")
    assert identity("cassandra://a,b") == identity("cassandra://u@b,a?ca=x") != identity("cassandra://a,b?dc=two")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("cass-1:9042", "is a URL"),
        ("cassandra://", "A host is written"),
        ("cassandra://h:70000", "port from 1"),
        ("cassandra://::1", r"\[IPv6\]"),
        ("cassandra://[nope]", "IPv6 address"),
        ("cassandra://h/shop", "--keyspace"),
        ("cassandra://h?crt=c.pem", "Did you mean cert"),
        ("cassandra://h?dc=a&dc=b", "exactly one value"),
        ("cassandra://h?key=k.pem", "needs cert="),
        ("cassandra://h?tls=false", "only be true"),
        ("keyspaces://localhost:9142", "Name a region"),
        ("keyspaces://us-east-1?region=us-east-2", "region= says us-east-2"),
    ],
)
def test_mistakes(url, words):
    with pytest.raises(InputError, match=words):
        Endpoint.parse(url)


@given(st.text("/?#@:&=%[], a1", max_size=6), st.sampled_from(["cassandra://", "keyspaces://", "cql://", ""]))
def test_a_password_is_refused_and_never_repeated(middle, scheme):
    with pytest.raises(InputError) as caught:
        Endpoint.parse(f"{scheme}reader:hunter{middle}hunter@host")
    assert "hunter" not in str(caught.value)


def test_a_password_option_is_refused():
    with pytest.raises(InputError, match="KEYSPACES_MIGRATE_SOURCE_PASSWORD"):
        Endpoint.parse("cassandra://reader@host?password=hunter")
