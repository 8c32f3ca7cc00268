"""Fixtures that start real servers. A start takes seconds, so tests share `service` where they can."""

import pytest
from service_loader import support


@pytest.fixture(scope="session", autouse=True)
def _skip_without_service(build):
    if not (build / "bin/kernelgate-serve").exists():
        pytest.skip("built without the service")


@pytest.fixture(scope="session")
def start_service(build, tmp_path_factory):
    """start_service(*options, state=None, wait=True) returns a `Service`. The default device is the CPU."""
    started = []

    def start_server(*options, state=None, wait=True):
        started.append(support.Service(build / "bin/kernelgate", state or tmp_path_factory.mktemp("state"), *options))
        started[-1].start_server(wait)
        return started[-1]

    yield start_server
    for server in started:
        server.stop_server()


@pytest.fixture(scope="session")
def service(start_service):
    return start_service("--timeout", 20)


@pytest.fixture(scope="session")
def make_body():
    """make_body(candidate, sizes=(256,), **fields) returns a request body. The reference is `a * 3`."""
    return support.make_request_body


@pytest.fixture(scope="session")
def service_support():
    return support
