"""Every command of the client, against a real server."""

import json
import re
import sys

import pytest
from client_runner import SCRIPT, ClientRunner


@pytest.fixture
def client(service, tmp_path):
    return ClientRunner(tmp_path, service.url, service.token_file)


def get_check_data(reply, check):
    return reply["result"][check]["data"]


def test_version_prints_client_and_service_versions(client):
    reply = client("version")
    assert reply["client_version"] == client("-V")["client_version"]
    assert reply["service"]["api_versions"] == ["legacy"]


def test_verify_exits_0_if_correct_1_if_wrong_and_2_if_incomplete(client, service_support):
    assert get_check_data(client.submit_problem("verify"), "correctness")["passed_cases"] == 2
    assert (
        get_check_data(client.submit_problem("verify", "--case-indices", 1, exit=2), "correctness")["outcome"]
        == "incomplete"
    )
    client.write_file("candidate.py", service_support.WRONG)
    wrong = get_check_data(client.submit_problem("verify", "--stop-on", "first_failure", exit=1), "correctness")
    assert wrong["coverage"]["evaluated_case_indices"] == [0]
    client.write_file("candidate.py", "def run(a:")
    assert get_check_data(client.submit_problem("verify", exit=1), "correctness")["outcome"] == "compile_error"


def test_benchmark_reuses_a_verdict(client):
    earlier = client.submit_problem("verify")["evaluation_id"]
    flags = ("--warmup", 1, "--repeats", 5, "--method", "event", "--no-baseline-cache", "--case-indices", 1)
    reply = client.submit_problem("benchmark", "--correctness-from", earlier, *flags)
    assert get_check_data(reply, "correctness")["reused_from"] == earlier
    assert [case["case_idx"] for case in get_check_data(reply, "performance")["per_case"]] == [1]


def test_single_source_is_timed_with_warning(client):
    alone = client.submit_problem("benchmark", "--repeats", 3, "--triton-only")
    assert get_check_data(alone, "performance")["implementation"] == "triton"
    assert "without a check for correctness" in client.stderr
    assert (
        get_check_data(client.submit_problem("benchmark", "--repeats", 3, candidate=()), "performance")[
            "implementation"
        ]
        == "torch"
    )


def test_trace_downloads_profile_trace(client):
    reply = client.submit_problem(
        "profile", "--profile-mode", "trace", "--case-indices", 0, "--max-kernels-per-case", 9
    )
    assert get_check_data(reply, "profile")["counts"]["selected"] == 1
    client("trace", reply["evaluation_id"], "--out", "trace.json")
    assert json.loads((client.directory / "trace.json").read_text())["traceEvents"]


def test_saved_handle_recovers_evaluation(client):
    flags = ("--checks", "compile", "correctness", "--session-id", "s1", "--deadline-seconds", 600, "--seed", 7)
    first = client.submit_problem("evaluate", *flags, "--no-wait", "--save-handle", "handle.json")
    handle = json.loads((client.directory / "handle.json").read_text())
    assert handle["evaluation_id"] == first["evaluation_id"]
    result = client("get", handle["evaluation_id"], "--poll-interval", 0.05)["result"]
    assert client("progress", handle["evaluation_id"])["completed_checks"]["compile"] == result["compile"]
    key = ("--idempotency-key", handle["idempotency_key"])
    assert client.submit_problem("evaluate", *flags, *key)["evaluation_id"] == first["evaluation_id"]
    assert "409 IDEMPOTENCY_CONFLICT" in client.submit_problem("verify", *key, exit=2)["error"]["message"]


def test_wait_for_prints_progress_while_running(client):
    client.write_file(
        "candidate.py",
        "import time\nnaps = [3]\ndef run(a):\n    time.sleep(naps.pop() if naps else 0)\n    return a * 3",
    )
    snapshot = client.submit_problem("evaluate", "--checks", "compile", "correctness", "--wait-for", "compile")
    assert snapshot["state"] == "running"
    assert snapshot["completed_checks"]["compile"]["data"]["outcome"] == "compiled"


def test_client_prints_server_errors(client):
    client.submit_problem("verify", "--label", "cpu")
    assert "sm_90" in client.submit_problem("verify", "--label", "sm_90", exit=2)["error"]["message"]
    assert "404 NOT_FOUND" in client("get", "ev_" + "0" * 32, exit=2)["error"]["message"]
    client.write_file("other.token", "not-a-token")
    assert "401" in client("version", "--capability-file", "other.token", exit=2)["error"]["message"]


@pytest.mark.parametrize("page", ["docs/client.md", "tools/plugin/skills/kernelgate/SKILL.md"])
def test_documented_examples_run(client, doc_examples, run_program, page):
    examples = re.sub(r"CLIENT=.*", f"CLIENT={SCRIPT}", "".join(doc_examples(page, "sh")))
    script = examples.replace("python3 ", f"{sys.executable} ")
    done = run_program("sh", "-ec", script, cwd=client.directory, env=client.environment, exit=0)
    assert '"outcome":"correct"' in done.stdout


@pytest.mark.gpu
def test_client_accepts_correct_and_rejects_wrong_triton_kernel(start_service, service_support, tmp_path):
    server = start_service("--device", "cuda:0")
    client = ClientRunner(tmp_path, server.url, server.token_file)
    client.write_file("candidate.py", service_support.TRITON.replace("FACTOR", "3"))
    verified = client.submit_problem("verify")["evaluation_id"]
    assert client("get", verified)["state"] == client("progress", verified)["state"] == "completed"
    assert get_check_data(client.submit_problem("benchmark"), "performance")["measured_cases"] == 2
    profiled = client.submit_problem("profile", "--profile-mode", "trace")
    assert "scale_SALT" in get_check_data(profiled, "profile")["cases"][0]["kernels"][0]["op_name"]
    client("trace", profiled["evaluation_id"], "--out", "trace.json")
    assert "scale_SALT" in (tmp_path / "trace.json").read_text()
    assert client("version")["service"]["service_version"]

    client.write_file("candidate.py", service_support.TRITON.replace("FACTOR", "3.01"))
    wrong = client.submit_problem("evaluate", exit=1)
    assert get_check_data(wrong, "correctness")["failures"][0]["kind"] == "value_mismatch"
    assert wrong["result"]["performance"]["status"] == "skipped"
