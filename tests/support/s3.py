"""moto's server, on loopback, as S3 and the other AWS services that it has."""

import logging
import threading
import uuid
from contextlib import contextmanager

import pytest


@contextmanager
def moto_server(on_request=lambda _: None):
    """Yields the URL. `on_request` is given each request's WSGI environment. A process's servers share their data."""
    from moto.server import DomainDispatcherApplication, create_backend_app  # slow to load, and few tests need it
    from werkzeug.serving import make_server

    services = DomainDispatcherApplication(create_backend_app)

    def answer(environment, start_response):
        on_request(environment)
        return services(environment, start_response)

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture(scope="session")
def moto_url():
    with moto_server() as url:
        yield url


@pytest.fixture
def s3(moto_url, monkeypatch):
    """A client. Commands that the test starts reach the same server."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto_url)
    return boto3.client("s3", region_name="us-east-1")


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name)
    return name
