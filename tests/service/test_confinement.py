"""Tests that the server applies the sandbox and its limits. tests/sandbox tests each restriction separately."""

import socket

import pytest


@pytest.fixture(scope="module")
def limited_service(start_service):
    return start_service("--timeout", 3, "--memory-limit", 0.75)


@pytest.fixture
def run_failing_statement(limited_service, make_body):
    """Returns the failure message of a candidate that executes `statement`, and asserts that the next one passes."""

    def verify_statement(statement):
        candidate = f"import socket, time\ndef run(a):\n    {statement}\n    return a * 3\n"
        return limited_service.run_evaluation(make_body(candidate), "/verify")["result"]["correctness"]["data"]

    def get_failure_message(statement, outcome="runtime_error"):
        data = verify_statement(statement)
        assert data["outcome"] == outcome
        assert verify_statement("pass")["outcome"] == "correct"
        return data["domain_failure"]["message"]

    return get_failure_message


def test_candidate_cannot_read_tokens_or_store(limited_service, run_failing_statement):
    for file in (
        limited_service.token_file,
        limited_service.state / "capabilities.json",
        limited_service.state / "service.db",
    ):
        assert file.exists()
        assert "FileNotFoundError" in run_failing_statement(f"open({str(file)!r})")


def test_candidate_cannot_connect_to_loopback(run_failing_statement):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "unreachable" in run_failing_statement(f"socket.create_connection({listener.getsockname()})")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_infinite_loop_times_out(run_failing_statement):
    assert "without progress" in run_failing_statement("while True: pass", "execution_timeout")


def test_memory_limit_stops_candidate(run_failing_statement):
    assert "memory limit of 768 MiB" in run_failing_statement("kept = [b'x' * 2**24 for _ in range(96)]; time.sleep(1)")


def test_server_exits_if_sandbox_is_unavailable(run_program, build, tmp_path):
    # A process whose user has no mapping may not make namespaces.
    command = (build / "bin/kernelgate", "serve", "--state", tmp_path, "--port", 0, "--device", "cpu")
    done = run_program("unshare", "--user", *command, exit=2, timeout=120)
    assert "cannot confine" in done.stderr and "--no-sandbox" in done.stderr
