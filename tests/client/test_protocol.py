"""Tests the client's requests, and its handling of invalid replies and network errors, against a mock server."""

import http.server
import json
import signal
import threading
import time

import pytest
from client_runner import DEFINITION, WORKLOADS, ClientRunner

TOKEN = "secret-token"
ID = "ev_" + "a" * 32


def make_succeeded_slot(**data):
    return {"status": "succeeded", "data": data}


def make_resource(state="completed", **checks):
    return {"evaluation_id": ID, "state": state, "result": None if state == "running" else checks}


def make_progress(**checks):
    return make_resource("running") | {"completed_checks": checks, "resource_revision": 1, "progress_revision": 0}


PASSED = make_resource(correctness=make_succeeded_slot(passed=True))


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    """Sends `server.replies` in order, then repeats the last one."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        reply = self.server.replies[min(len(self.server.requests), len(self.server.replies)) - 1]
        if reply == "disconnect":
            return
        if reply == "slow":
            for _ in range(100):
                self.wfile.write(b"H")
                time.sleep(0.1)
            return
        status, content = reply if isinstance(reply, tuple) else (200, PASSED if reply == "truncated" else reply)
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content) + (reply == "truncated"))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.requests, server.replies = [], [PASSED]
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(mock_server, tmp_path):
    (tmp_path / "token").write_text(f" {TOKEN}\r\n")
    return ClientRunner(tmp_path, f"http://127.0.0.1:{mock_server.server_port}/prefix/", tmp_path / "token")


def test_flags_map_to_request_fields(client, mock_server):
    flags = f"""--checks profile correctness performance --correctness-cases 1,0 --performance-cases 1 --profile-cases 0
        --stop-on first_failure --correctness-from {ID} --warmup 0 --repeats 9 --measurement-method profiler
        --no-baseline-cache --profile-mode deep --metric-groups Memory L2Cache --max-kernels-per-case 4 --no-per-core
        --seed 0 --deadline-seconds 10 --label a --label b --session-id s --idempotency-key k --no-wait"""
    client.submit_problem("evaluate", *flags.split())
    ((path, headers, body),) = mock_server.requests
    assert path == "/prefix/evaluations"
    assert [headers[name] for name in ("Authorization", "Idempotency-Key", "X-Session-ID")] == [
        f"Bearer {TOKEN}",
        "k",
        "s",
    ]
    assert json.loads(body) == {
        "definition": DEFINITION,
        "workloads": WORKLOADS,
        "triton_code": (client.directory / "candidate.py").read_text(),
        **{"seed": 0, "deadline_seconds": 10, "labels": ["a", "b"], "correctness_from": ID},
        "checks": ["profile", "correctness", "performance"],
        "correctness": {"case_indices": [0, 1], "stop_on": "first_failure"},
        "performance": {
            "case_indices": [1],
            "warmup": 0,
            "repeats": 9,
            "method": "profiler",
            "use_baseline_cache": False,
        },
        "profile": {
            "case_indices": [0],
            "mode": "deep",
            "metric_groups": ["Memory", "L2Cache"],
            "max_kernels_per_case": 4,
            "include_per_core": False,
        },
    }


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, WORKLOADS)) + "\r\n",
        "\r".join(map(json.dumps, WORKLOADS)),
        "\n " + json.dumps(WORKLOADS, indent=2),
        "\n".join(json.dumps({"definition": "d", "workload": workload, "solution": None}) for workload in WORKLOADS),
    ],
    ids=["windows", "cr", "array", "wrapped"],
)
def test_client_reads_every_workload_file_layout(client, mock_server, text):
    client.write_file("workloads.jsonl", text)
    client.submit_problem("benchmark", "--use-baseline-cache")
    body = json.loads(mock_server.requests[0][2])
    assert body["workloads"] == WORKLOADS
    assert list(body) == ["definition", "workloads", "triton_code", "seed"]


def test_client_does_not_execute_sources_and_sends_reference_as_input_factory(client, mock_server):
    source = "open('ran', 'w')  # µ"
    client.write_file("candidate.py", source)
    client.write_file("workloads.jsonl", '{"inputs": {"z": {"type": "custom"}, "a": {}}}')
    assert "custom_inputs_entrypoint" in client.submit_problem("benchmark", exit=2)["error"]["message"]
    client.write_file("definition.json", json.dumps({"reference": source, "custom_inputs_entrypoint": "make"}))
    client.submit_problem("benchmark", "--triton-only")
    body = json.loads(mock_server.requests[0][2])
    assert (body["custom_inputs_code"], body["definition"]) == (source, {"custom_inputs_entrypoint": "make"})
    assert list(body["workloads"][0]["inputs"]) == ["z", "a"]
    assert "µ".encode() in mock_server.requests[0][2]
    assert not (client.directory / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        *((flags, "INVALID_ARGUMENT") for flags in ("--case-indices 1,1", "--case-indices=-1", "--repeats 5")),
        *((flags, "INVALID_ARGUMENT") for flags in ("--wait-for profile", "--wait-for correctness --no-wait")),
        *((flags, "INVALID_ARGUMENT") for flags in ("--deadline-seconds 9", "--timeout nan")),
        *((f"--url {url}", "INVALID_URL") for url in ("127.0.0.1:1", "http://a:b@127.0.0.1:1", "http://127.0.0.1:1?")),
        ("--url http://[", "INVALID_URL"),
        ("--triton missing.py", "INVALID_INPUT"),
        ("--triton /dev/zero", "INVALID_INPUT"),
        ("--triton-only", "INVALID_INPUT"),
        ("--capability-file candidate.py", "INVALID_INPUT"),
        ("--definition candidate.py", "INVALID_JSON"),
        ("--save-handle missing/handle.json", "HANDLE_WRITE_FAILED"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_request(client, mock_server, flags, code):
    assert client.submit_problem("verify", *flags.split(), exit=2)["error"]["code"] == code
    assert not mock_server.requests


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no workloads"),
        ('{"inputs": {}}\n{"inputs"', "utf-8", "workloads.jsonl:2"),
        ('{"inputs": {}, "x": 1e999}', "utf-8", "finite"),
        ('{"axes": {}}', "utf-8", '"inputs"'),
        ('{"inputs": {}}', "utf-16", "not UTF-8"),
    ],
)
def test_invalid_file_error_reports_cause(client, text, encoding, cause):
    client.write_file("workloads.jsonl", text, encoding)
    assert cause in client.submit_problem("verify", exit=2)["error"]["message"]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (make_resource("running"), 0),
        (make_resource("timed_out", correctness=make_succeeded_slot(passed=True)), 2),
        (make_resource(correctness=make_succeeded_slot(passed=False), profile={"status": "failed"}), 2),
        (make_resource(correctness=make_succeeded_slot(passed=False, outcome="incomplete")), 2),
        (make_resource(correctness=make_succeeded_slot(passed=False), performance={"status": "skipped"}), 1),
        (make_resource(compile=make_succeeded_slot(outcome="compile_error")), 1),
        (make_resource(compile=make_succeeded_slot(outcome="compiled"), performance={"status": "skipped"}), 2),
        (make_resource(compile=None, performance=make_succeeded_slot()), 0),
    ],
)
def test_exit_code_reflects_check_results(client, mock_server, reply, code):
    mock_server.replies = [reply]
    assert client("get", ID, "--no-wait", exit=code) == reply


@pytest.mark.parametrize(
    "reply",
    [
        *("<html>", "[]", json.dumps(PASSED | {"x": float("nan")})),
        *(PASSED | change for change in ({"evaluation_id": "ev_" + "b" * 32}, {"state": "done"}, {"result": None})),
        *(
            make_resource(profile=slot)
            for slot in (None, 3, {"status": "skipped"}, {"status": "succeeded"}, {"status": []})
        ),
        make_resource(correctness=make_succeeded_slot(passed=1)),
        make_resource(compile=make_succeeded_slot(outcome="maybe")),
    ],
)
def test_invalid_reply_is_rejected(client, mock_server, reply):
    mock_server.replies = [reply]
    assert client("get", ID, exit=2)["error"]["code"] == "INVALID_RESPONSE"


def test_progress_and_version_replies_are_checked(client, mock_server):
    mock_server.replies = [make_progress() | {"progress_revision": 1.0}]
    assert "progress_revision" in client("progress", ID, exit=2)["error"]["message"]
    assert "service_version" in client("version", exit=2)["error"]["message"]


def test_wait_for_waits_until_the_timing_is_complete(client, mock_server):
    done = make_progress(correctness={"status": "failed"}, performance=make_succeeded_slot())
    mock_server.replies = [
        make_resource("running"),
        make_progress(performance=make_succeeded_slot(complete=False)),
        make_resource("running"),
        done,
    ]
    assert client.submit_problem("benchmark", "--wait-for", "performance") == done


@pytest.mark.parametrize("fault", ["disconnect", "truncated", (429, ""), (503, "")])
def test_transient_error_is_retried_with_same_idempotency_key(client, mock_server, fault):
    mock_server.replies = [fault, fault, PASSED]
    assert client.submit_problem("verify") == PASSED
    assert len({(headers["Idempotency-Key"], body) for _, headers, body in mock_server.requests}) == 1


@pytest.mark.parametrize(
    ("fault", "code", "attempt_count"),
    [
        ("disconnect", "TRANSPORT_ERROR", 3),
        ((502, "<html>"), "HTTP_ERROR", 3),
        ((500, ""), "HTTP_ERROR", 1),
        ((307, ""), "REDIRECT_REFUSED", 1),
        ("slow", "CLIENT_TIMEOUT", 1),
    ],
)
def test_persistent_error_saves_handle(client, mock_server, fault, code, attempt_count):
    mock_server.replies = [fault]
    output = client.submit_problem(
        "verify", "--save-handle", "handle", "--timeout", 1 if fault == "slow" else 60, exit=2
    )
    assert (output.pop("error")["code"], len(mock_server.requests)) == (code, attempt_count)
    assert output["idempotency_key"] == mock_server.requests[0][1]["Idempotency-Key"]
    assert json.loads((client.directory / "handle").read_text()) == output
    assert (client.directory / "handle").stat().st_mode & 0o777 == 0o600


def test_server_message_is_printed_with_token_redacted(client, mock_server):
    mock_server.replies = [(422, {"error": {"code": "INVALID_REQUEST", "message": f"bad {TOKEN}"}})]
    assert client.submit_problem("verify", exit=2)["error"]["message"] == "HTTP 422 INVALID_REQUEST: bad [REDACTED]"


def test_interrupt_prints_handle(client, mock_server):
    mock_server.replies = [make_resource("running")]
    process = client.start_process("get", ID)
    assert "running" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    output = json.loads(process.communicate()[0])
    assert (process.returncode, output["error"]["code"], output["evaluation_id"]) == (130, "INTERRUPTED", ID)
