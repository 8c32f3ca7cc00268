"""Tests routes, authentication and request validation."""

import json
import re
import shutil
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

UNKNOWN_ID = "ev_" + "0" * 32


def get_status_and_code(reply):
    error = reply.json["error"]
    assert 1 <= len(error["message"].encode()) <= 512
    assert "\n" not in error["message"]
    assert reply.json["request_id"] == reply.headers["X-Request-ID"]
    assert error["retryable"] == (reply.status in (429, 503)) == ("Retry-After" in reply.headers)
    return reply.status, error["code"]


def test_first_start_creates_private_files_and_prints_client_settings(service):
    assert service.exports["EVALUATION_CAPABILITY_FILE"] == str(service.token_file)
    assert service.url.startswith("http://127.0.0.1:")
    for name in ("capabilities.json", "service.db", "callers/default.token"):
        assert stat.S_IMODE((service.state / name).stat().st_mode) == 0o600


def test_health_needs_no_token(service):
    replies = {path: service.send_request("GET", path, token="").json for path in ("/livez", "/readyz", "/health")}
    assert replies == {"/livez": {"status": "ok"}, "/readyz": {"ready": True}, "/health": {"ready": True}}
    assert "/evaluations/{evaluation_id}/trace" in service.send_request("GET", "/docs", token="").text


def test_version_lists_the_build_and_the_workers(service):
    version = service.send_request("GET", "/version").json
    assert re.fullmatch("sha256:[0-9a-f]{64}", version["evaluator_build"])
    assert version["api_versions"] == ["legacy"]
    assert {"cpu", "float32", "python"} <= set(version["workers"][0]["labels"])


def test_request_ids_are_echoed_only_if_well_formed(service):
    def get_reply_request_id(sent):
        return service.send_request("GET", "/livez", headers={"X-Request-ID": sent}).headers["X-Request-ID"]

    assert get_reply_request_id("a.b:c-1") == "a.b:c-1"
    for bad in ("a b", "x" * 65, "a%0d%0aSet-Cookie:x"):
        assert re.fullmatch("rq_[0-9a-f]{32}", get_reply_request_id(bad))


def test_routes_enforce_tokens_scopes_and_revocation(service, make_body):
    for token in ("", "kg_wrong"):
        reply = service.send_request("POST", "/verify", make_body("#" * 1_000_000), token=token)
        assert get_status_and_code(reply) == (401, "UNAUTHENTICATED")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert get_status_and_code(service.send_request("GET", "/internal/metrics")) == (403, "FORBIDDEN")

    other, observer = service.add_caller("other"), service.add_caller("watcher", "observer")
    assert get_status_and_code(service.send_request("POST", "/verify", make_body(), token=observer)) == (
        403,
        "FORBIDDEN",
    )
    path = "/evaluations/" + service.run_evaluation(make_body(), "/profile")["evaluation_id"]
    for part in ("", "/progress", "/trace"):
        assert service.send_request("GET", path + part, token=observer).status == 200
        assert get_status_and_code(service.send_request("GET", path + part, token=other)) == (404, "NOT_FOUND")

    metrics = service.send_request("GET", "/internal/metrics", token=observer)
    assert metrics.headers["Content-Type"] == "application/openmetrics-text; version=1.0.0; charset=utf-8"
    assert metrics.text.endswith("# EOF\n")
    for series in (
        'evaluation_admissions_total{decision="accepted",caller_class="trial"}',
        'api_error_responses_total{code="FORBIDDEN"}',
        'resource_state_gauge{state="completed"}',
        'check_outcomes_total{check="profile",status="succeeded"}',
    ):
        assert re.search(f"^{re.escape(series)} [1-9]", metrics.text, re.MULTILINE)

    assert "other\ttrial\ttrial:submit trial:read\n" in service.run_subcommand("list-callers")
    service.run_subcommand("revoke-caller", "other")
    assert service.send_request("GET", "/version", token=other).status == 401
    assert service.send_request("GET", "/version", token=observer).status == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/verify"),
        ("PUT", "/verify"),
        ("DELETE", f"/evaluations/{UNKNOWN_ID}"),
        ("POST", "/a%0ab"),
        ("GET", f"/evaluations/{UNKNOWN_ID}"),
        ("GET", "/evaluations/ev_1"),
    ],
)
def test_unknown_routes_methods_and_ids_return_404(service, method, path):
    assert get_status_and_code(service.send_request(method, path)) == (404, "NOT_FOUND")


def make_body_without_factory(make_body):
    return make_body(workloads=[{"axes": {"n": 1}, "inputs": {"a": {"type": "custom"}}}])


def make_body_with_input(make_body, **entry):
    return make_body(workloads=[{"axes": {"n": 1}, "inputs": {"a": entry}}])


INVALID_BODIES = {
    "seeed: unknown field; did you mean 'seed'?": lambda p: p(seeed=1),
    "seed: expected an integer": lambda p: p(seed="1"),
    "seed: expected an integer from 0 to 4294967295": lambda p: p(seed=2**64 - 1),
    "repeats: expected an integer": lambda p: p(performance={"repeats": 2.0}),
    "non_compute: expected true or false": lambda p: p(non_compute=1),
    "deadline_seconds: expected": lambda p: p(deadline_seconds=9),
    "workloads: expected a list of 1 to 128": lambda p: p(sizes=[1] * 129),
    "triton_code: this source is blank": lambda p: p(" \n"),
    "over the limit of 2 MiB": lambda p: p("#" * (2**21 + 1)),
    "nothing to run": lambda p: p(None, reference=None),
    "needs both": lambda p: p(None, checks=["correctness"]),
    "needs the correctness check": lambda p: p(checks=["performance"]),
    "checks[1]: duplicate item": lambda p: p(checks=["profile", "profile"]),
    "profile: this check is not among": lambda p: p(profile={}),
    "correctness.case_indices[0]: expected an integer from 0 to 0": lambda p: p(correctness={"case_indices": [1]}),
    "performance.case_indices: expected a list": lambda p: p(performance={"case_indices": []}),
    "metric_groups: only mode deep": lambda p: p(checks=["profile"], profile={"metric_groups": ["Memory"]}),
    "custom_inputs_code: no workload": lambda p: p(custom_inputs_code="x = 1"),
    "correctness_from: no such evaluation": lambda p: p(correctness_from=UNKNOWN_ID),
    "labels: no worker has the label 'h100'": lambda p: p(labels=["cpu", "H100"]),
    "the service reads no files": lambda p: make_body_with_input(p, type="safetensors", path="x", tensor_key="a"),
    "is not finite": lambda p: make_body_with_input(p, type="scalar", value=float("nan")),
    "duplicate key 'seed'": lambda p: json.dumps(p())[:-1] + ', "seed": 1, "seed": 2}',
    "nested over 64 deep": lambda p: "[" * 1_000_000,
    "has over 256 keys": lambda p: {str(key): 0 for key in range(200_000)},
    "the body: expected an object": lambda p: [p()],
    # The problem loader reports the remaining errors.
    "workloads[0].inputs.a.low: low is 2": lambda p: make_body_with_input(
        p, type="random", distribution="uniform", low=2, high=1
    ),
    "workloads[0].inputs.a: a shape may have 32 dimensions": lambda p: make_body_with_input(
        p, type="random", shape=[2**31]
    ),
    "definition.reference: not valid Python": lambda p: p(reference="def run(a:"),
    "has no custom_inputs_entrypoint": make_body_without_factory,
}


@pytest.mark.parametrize("message", INVALID_BODIES)
def test_invalid_body_returns_422_with_field_name(service, make_body, message):
    reply = service.send_request("POST", "/evaluations", INVALID_BODIES[message](make_body))
    assert get_status_and_code(reply) == (422, "INVALID_REQUEST")
    assert message in reply.json["error"]["message"]


def test_invalid_headers_and_queries_return_422(service, make_body):
    for headers in ({"Idempotency-Key": "k" * 129}, {"Idempotency-Key": "a b"}, {"X-Session-ID": "a/b"}):
        assert get_status_and_code(service.send_request("POST", "/verify", make_body(), headers)) == (
            422,
            "INVALID_REQUEST",
        )
    for seconds in ("61", "-1", "nan", "soon", ""):
        assert service.send_request("POST", f"/verify?wait_seconds={seconds}", make_body()).status == 422


def test_malformed_and_oversized_bodies_are_rejected(service):
    for body in (b'{"triton_code": "secret', b'{"a": "\xff"}', b""):
        reply = service.send_request("POST", "/verify", body, {"Content-Type": "multipart/form-data; boundary=x"})
        assert get_status_and_code(reply) == (400, "INVALID_REQUEST")
        assert "secret" not in reply.text
    chunks = [b" " * 2**20] * 4 + [b" "]
    for body in (b"".join(chunks), iter(chunks)):
        assert get_status_and_code(service.send_request("POST", "/verify", body)) == (413, "LIMIT_EXCEEDED")
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(b"nonsense\r\n\r\n")
        assert b'"INVALID_REQUEST"' in connection.makefile("rb").read()


def test_equal_requests_with_same_key_create_one_evaluation(service, make_body):
    key = {"Idempotency-Key": "thirty-two"}
    with ThreadPoolExecutor(32) as pool:
        replies = list(
            pool.map(lambda _: service.send_request("POST", "/verify", make_body(sizes=(32, 33)), key), range(32))
        )
    (location,) = {reply.headers["Location"] for reply in replies}
    first = service.wait_for_evaluation(replies[0].json)
    assert location == "/evaluations/" + first["evaluation_id"]
    assert first["attempts"] == 1

    explicit = make_body(sizes=(32, 33), checks=["correctness"], seed=200, correctness={"case_indices": [1, 0]})
    again = service.send_request("POST", "/evaluations", dict(reversed(explicit.items())), key | {"X-Session-ID": "s"})
    assert (again.status, again.json) == (200, first)
    other = make_body(sizes=(32, 33), seed=1)
    assert get_status_and_code(service.send_request("POST", "/verify", other, key)) == (409, "IDEMPOTENCY_CONFLICT")
    other_caller = service.add_caller("neighbour")
    assert (
        service.run_evaluation(other, "/verify", other_caller, headers=key)["evaluation_id"] != first["evaluation_id"]
    )


def test_idempotency_digest_depends_on_input_order(service, make_body):
    def make_body_with_order(names):
        body = make_body("def run(x, y):\n    return x - y\n", reference="def run(x, y):\n    return x - y\n")
        body["definition"]["inputs"] = {name: {"shape": ["n"], "dtype": "float32"} for name in names}
        return body

    key = {"Idempotency-Key": "order"}
    service.run_evaluation(make_body_with_order("ab"), "/verify", headers=key)
    assert service.send_request("POST", "/verify", make_body_with_order("ba"), key).status == 409


def test_schemathesis_finds_no_server_error_or_schema_violation(service, tmp_path):
    pytest.importorskip("schemathesis")
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--seed=1"]
    command += ["--checks=not_a_server_error,status_code_conformance,response_schema_conformance"]
    command += ["--phases=examples,fuzzing", "--max-examples=10", "--generation-database=none", "--no-shrink"]
    command += ["--header", f"Authorization: Bearer {service.add_caller('fuzzer')}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 1" in done.stdout


def test_documented_curl_example_returns_speedup(service, run_program, doc_examples):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (example,) = doc_examples("docs/service.md", "sh")
    done = run_program("sh", "-c", example, exit=0, env=service.exports | {"no_proxy": "127.0.0.1"})
    assert json.loads(done.stdout)["result"]["performance"]["data"]["overall_speedup_vs_reference"] > 0
