import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from service_loader import support

STORED = Path(__file__).parent / "1"
RESPONSES = json.loads((STORED / "service_responses.json").read_text())
FINISHED_KEYS = ["correct", "wrong", "crashed", "failed", "timed_out"]


def run_sql(state_directory, sql, **parameters):
    with contextlib.closing(sqlite3.connect(state_directory / "service.db")) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


@pytest.fixture(scope="module")
def service(build, tmp_path_factory):
    if not (build / "bin/kernelgate-serve").exists():
        pytest.skip("built without the service")
    state_directory = tmp_path_factory.mktemp("state")
    shutil.copy(STORED / "service.db", state_directory)
    # The unfinished evaluation's deadline expired long ago. Extend it, so that the server runs the stored request.
    run_sql(
        state_directory,
        "UPDATE evaluations SET deadline = :deadline, record = json_set(record, '$.deadline', :deadline) "
        "WHERE finished = 0",
        deadline=int((time.time() + 3600) * 1000),
    )
    server = support.Service(build / "bin/kernelgate", state_directory, "--keep-days", 1_000_000)
    server.start_server()
    yield server
    server.stop_server()


def test_responses_cover_every_stored_evaluation(service):
    assert run_sql(service.state, "SELECT key FROM evaluations ORDER BY rowid") == [(key,) for key in RESPONSES]
    assert list(RESPONSES) == [*FINISHED_KEYS, "unfinished"]


@pytest.mark.parametrize("key", FINISHED_KEYS)
def test_server_returns_every_field_of_stored_evaluation(service, assert_contains, key):
    stored = RESPONSES[key]
    assert_contains(service.get_evaluation(stored["evaluation"]), stored["evaluation"])
    assert_contains(service.get_evaluation(stored["evaluation"], "/progress"), stored["progress"])


@pytest.mark.parametrize("key", FINISHED_KEYS)
def test_repeated_request_matches_stored_digest(service, key):
    reply = service.send_request("POST", "/evaluations", RESPONSES[key]["request"], {"Idempotency-Key": key})
    assert (reply.status, reply.json["evaluation_id"]) == (200, RESPONSES[key]["evaluation"]["evaluation_id"])


def test_server_returns_stored_trace(service):
    trace_url = RESPONSES["correct"]["evaluation"]["result"]["profile"]["data"]["trace_url"]
    reply = service.send_request("GET", trace_url)
    assert reply.json["traceEvents"]
    assert run_sql(service.state, "SELECT trace FROM traces") == [(reply.text,)]


def test_correctness_from_matches_stored_subject_but_rejects_other_build(service):
    stored = RESPONSES["correct"]
    body = stored["request"] | {"correctness_from": stored["evaluation"]["evaluation_id"]}
    reply = service.send_request("POST", "/evaluations", body)
    # The subject digest is compared before the build.
    assert (reply.status, "another build" in reply.text) == (422, True), reply.text


def test_server_completes_stored_unfinished_evaluation(service):
    result = service.wait_for_evaluation(RESPONSES["unfinished"]["evaluation"])["result"]
    assert result["correctness"]["data"]["outcome"] == "correct"
    assert result["performance"]["data"]["per_case"][0]["samples"] == 4
