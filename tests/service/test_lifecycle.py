"""Tests quotas, deadlines, and recovery after a worker or the server is killed."""

import contextlib
import hashlib
import resource as limits
import signal
import sqlite3

import pytest

HANGING = "import time\ndef run(a):\n    time.sleep(1000)\n"
# Correct, but its import is slow enough for a test to poll its progress or kill it.
SLOW = "import time\ntime.sleep(1.5)\ndef run(a):\n    return a * 3\n"


@pytest.fixture(scope="module")
def quota_service(start_service):
    server = start_service("--per-caller", 4, "--per-session", 2, "--per-minute", 6)
    yield server
    server.stop_server()


@pytest.fixture
def wait_for_check(service_support):
    def wait_for_active_check(server, resource, check, token=None):
        def get_progress_if_active():
            progress = server.get_evaluation(resource, "/progress", token)
            return progress if progress["active_check"] == check else None

        return service_support.wait_until(get_progress_if_active)

    return wait_for_active_check


def test_queue_accepts_32_evaluations_and_schedules_callers_round_robin(service, make_body):
    other = service.add_caller("second")
    queued = [service.submit_evaluation(make_body(SLOW), "/verify")]
    # The compile check is the fastest evaluation.
    body = make_body(checks=["compile"])
    queued += [service.submit_evaluation(body, headers={"Idempotency-Key": f"queued-{index}"}) for index in range(32)]
    late = service.run_evaluation(body, token=other)
    ended = [service.wait_for_evaluation(resource) for resource in queued]
    assert {resource["state"] for resource in ended} == {"completed"}
    assert late["started_at"] < ended[-1]["started_at"]


def test_server_enforces_quotas_and_deadlines_and_reports_progress(quota_service, make_body, wait_for_check):
    def submit_and_get_status(key, session=None):
        headers = {"Idempotency-Key": key} | ({"X-Session-ID": session} if session else {})
        return quota_service.send_request("POST", "/verify", make_body(deadline_seconds=10), headers).status

    checks = ["compile", "correctness", "performance"]
    running = quota_service.submit_evaluation(make_body(HANGING, checks=checks, deadline_seconds=13))
    waiting = quota_service.submit_evaluation(
        make_body(deadline_seconds=10), "/verify", headers={"Idempotency-Key": "a"}
    )
    assert [
        submit_and_get_status("b"),
        submit_and_get_status("c"),
        submit_and_get_status("a"),
        submit_and_get_status("c", "s"),
        submit_and_get_status("d", "t"),
    ] == [202, 413, 202, 202, 413]

    progress = wait_for_check(quota_service, running, "correctness")
    assert progress["completed_checks"]["compile"]["data"]["outcome"] == "compiled"
    pending = quota_service.send_request("GET", f"/evaluations/{running['evaluation_id']}")
    assert (pending.json["state"], pending.json["result"], pending.headers["Retry-After"]) == ("running", None, "1")

    waiting, running = quota_service.wait_for_evaluation(waiting), quota_service.wait_for_evaluation(running)
    assert (waiting["state"], waiting["started_at"]) == ("timed_out", None)
    assert running["state"] == "timed_out"
    assert [running["result"][check]["status"] for check in checks] == ["succeeded", "timeout", "skipped"]
    assert running["result"]["correctness"]["error"]["code"] == "DEADLINE_EXCEEDED"
    assert running["result"]["performance"]["reason"]["code"] == "RESOURCE_DEADLINE"

    assert quota_service.run_evaluation(make_body(), "/verify")["result"]["correctness"]["data"]["passed"]
    quota_service.run_evaluation(make_body(checks=["compile"]))
    limited = quota_service.send_request("POST", "/verify", make_body())
    assert (limited.status, limited.json["error"]["code"]) == (429, "RATE_LIMITED")
    assert submit_and_get_status("a") == 200


def test_self_killing_candidate_fails_after_three_attempts(quota_service, make_body):
    killer = "import os\ndef run(a):\n    os.kill(os.getpid(), 9)\n"
    resource = quota_service.run_evaluation(make_body(killer), token=quota_service.add_caller("self-killer"))
    assert (resource["state"], resource["attempts"]) == ("failed", 3)
    assert resource["result"]["correctness"]["error"]["code"] == "SUSPECTED_POISON_CANDIDATE"


def test_evaluation_survives_killed_worker_and_killed_server(quota_service, make_body, service_support, wait_for_check):
    token, key = quota_service.add_caller("survivor"), {"Idempotency-Key": "once"}
    resource = quota_service.submit_evaluation(make_body(SLOW), "/verify", headers=key, token=token)
    first = wait_for_check(quota_service, resource, "correctness", token)["attempt_id"]
    for process in service_support.find_descendants(quota_service.process.pid):
        quota_service.kill_worker_process(process)
    service_support.wait_until(
        lambda: quota_service.get_evaluation(resource, "/progress", token)["attempt_id"] not in (first, None)
    )
    queued = quota_service.submit_evaluation(make_body(), "/verify", token=token)
    quota_service.stop_server(signal.SIGKILL)

    quota_service.start_server()
    assert (
        quota_service.submit_evaluation(make_body(SLOW), "/verify", headers=key, token=token)["evaluation_id"]
        == resource["evaluation_id"]
    )
    for evaluation, attempts in ((resource, 3), (queued, 1)):
        ended = quota_service.wait_for_evaluation(evaluation, token)
        assert (ended["result"]["correctness"]["data"]["passed"], ended["attempts"]) == (True, attempts)


def test_restart_keeps_attempt_count_and_deletes_expired_evaluations(
    quota_service, start_service, make_body, wait_for_check
):
    token = quota_service.add_caller("restarted")
    old = quota_service.run_evaluation(make_body(), "/profile", token)
    resource = quota_service.submit_evaluation(make_body(SLOW), "/verify", token=token)
    wait_for_check(quota_service, resource, "correctness", token)
    assert quota_service.stop_server() == 0
    with contextlib.closing(sqlite3.connect(quota_service.state / "service.db")) as store, store:
        store.execute("UPDATE evaluations SET finished = finished - 8 * 86400000 WHERE id = ?", [old["evaluation_id"]])

    quota_service.start_server()
    assert quota_service.wait_for_evaluation(resource, token)["attempts"] == 1
    assert quota_service.get_evaluation(old, token=token)["error"]["code"] == "NOT_FOUND"
    with contextlib.closing(sqlite3.connect(quota_service.state / "service.db")) as store:
        assert store.execute("SELECT (SELECT count(*) FROM traces), count(*) FROM work").fetchone() == (0, 0)


def test_full_disk_rejects_submissions_but_serves_reads(service, make_body, service_support):
    earlier = service.run_evaluation(make_body(), "/verify")
    original_limits = limits.prlimit(service.process.pid, limits.RLIMIT_FSIZE)
    limits.prlimit(service.process.pid, limits.RLIMIT_FSIZE, (1, original_limits[1]))
    try:
        refused = service.send_request("POST", "/verify", make_body())
        assert (refused.status, refused.json["error"]["code"]) == (503, "QUEUE_UNAVAILABLE")
        assert service.send_request("GET", "/readyz").status == 503
        assert service.get_evaluation(earlier) == earlier
    finally:
        limits.prlimit(service.process.pid, limits.RLIMIT_FSIZE, original_limits)
    service_support.wait_until(lambda: service.send_request("GET", "/readyz").status == 200)
    assert service.run_evaluation(make_body(), "/verify")["state"] == "completed"


def test_second_server_cannot_share_state_directory_or_port(service, kernelgate, tmp_path):
    assert "another server is using" in kernelgate("serve", "--state", service.state, "--port", 0, exit=2).stderr
    assert "already in use" in kernelgate("serve", "--state", tmp_path, "--port", service.port, exit=2).stderr


def test_invalid_state_files_prevent_startup(kernelgate, tmp_path):
    def get_startup_error():
        return kernelgate("serve", "--state", tmp_path, "--port", 0, exit=2).stderr

    store = tmp_path / "service.db"
    store.write_text("not a database, though long enough to be taken for one")
    assert "not a kernelgate store" in get_startup_error()
    store.unlink()
    with contextlib.closing(sqlite3.connect(store)) as newer:
        newer.executescript(f"CREATE TABLE t (a); PRAGMA application_id = {0x6B677376}; PRAGMA user_version = 2")
    assert "this store has format 2" in get_startup_error()
    (tmp_path / "capabilities.json").chmod(0o640)
    assert "chmod 600" in get_startup_error()


def test_caller_commands_reject_invalid_names(kernelgate, tmp_path):
    def run_serve(*arguments, exit):
        return kernelgate("serve", *arguments, "--state", tmp_path, exit=exit).stderr

    run_serve("add-caller", "alice", exit=0)
    assert "already" in run_serve("add-caller", "alice", exit=2)
    assert "letters, digits" in run_serve("add-caller", "../alice", exit=2)
    assert "did you mean 'alice'" in run_serve("revoke-caller", "alise", exit=2)
    run_serve("revoke-caller", "alice", exit=0)
    assert not list((tmp_path / "callers").iterdir())


def test_deadline_keeps_cases_already_timed(start_service, make_body):
    server = start_service()
    hangs_on_last_case = "import time\ndef run(a):\n    time.sleep(1000 * (len(a) == 4))\n    return a\n"
    options = {"performance": {"warmup": 1, "repeats": 2}, "reference": None, "deadline_seconds": 10}
    resource = server.run_evaluation(make_body(hangs_on_last_case, [1, 2, 3, 4], **options), "/benchmark")
    timing = resource["result"]["performance"]["data"]
    assert (resource["state"], timing["termination_reason"]) == ("timed_out", "timeout")
    assert ([case["case_idx"] for case in timing["per_case"]], timing["pending_case_indices"]) == ([0, 1, 2], [3])


def test_baseline_cache_evicts_entries_above_limit(service, service_support):
    with contextlib.closing(sqlite3.connect(service.state / "service.db")) as store:
        with store:
            keys = (hashlib.sha256(b"%d" % number).hexdigest() for number in range(100_500))
            store.executemany("INSERT INTO baselines VALUES (?, 1)", ((key,) for key in keys))

        def count_baselines():
            return store.execute("SELECT count(*) FROM baselines").fetchone()[0]

        service_support.wait_until(lambda: count_baselines() <= 100_000, 60)
        assert count_baselines() == 100_000
        with store:
            store.execute("DELETE FROM baselines")
