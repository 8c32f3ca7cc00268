"""Candidates that attempt forbidden operations on files and listeners that these tests set up."""

import contextlib
import json
import os
import signal
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

MIB = 2**20
LIMITS = {"scratch_bytes": 64 * MIB, "output_bytes": MIB // 4, "tasks": 48}
# Maps root to uid 1000 in a new user namespace: the process has no capabilities, but still owns the build directory.
AS_ORDINARY_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A readable directory that contains the service's state, and a file outside it. All have mode 777."""
    top = tmp_path_factory.mktemp("files")
    (top / "shown/state").mkdir(parents=True)
    for name in ("shown/notice", "shown/state/token", "elsewhere"):
        (top / name).write_text("text")
    for path in top.rglob("*"):
        path.chmod(0o777)
    return top


@pytest.fixture(scope="module", params=["this user", "ordinary user", pytest.param("gpu", marks=pytest.mark.gpu)])
def sandbox(request, open_sandbox, files):
    if request.param == "ordinary user" and os.geteuid() != 0:
        pytest.skip("this user is an ordinary one")
    on_gpu = request.param == "gpu"
    shell = open_sandbox(
        device="cuda" if on_gpu else "cpu",
        prefix=AS_ORDINARY_USER if request.param == "ordinary user" else (),
        env={"SERVICE_SECRET": "swordfish"},
        limits=LIMITS | {"memory_bytes": (3072 if on_gpu else 1024) * MIB},
        readable=[files / "shown"],
        hidden=[files / "shown/state"],
    )
    assert shell("start")["device_type"] == ("cuda" if on_gpu else "cpu")
    return shell


def assert_passes(row):
    assert row["verdict"] == "correct", row["detail"]


def assert_stopped(sandbox, body, reason, verdict="crashed", **options):
    row = sandbox.evaluate_candidate(body, **options)
    assert row["verdict"] == verdict, row["detail"]
    assert reason in row["detail"]
    assert_passes(sandbox.evaluate_candidate())


def read_command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_text(errors="replace")
        except OSError:
            continue


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def list_child_pids(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_candidate_is_verified_timed_and_traced(sandbox):
    sandbox.begin_evaluation("def run(a):\n    return a + a + a\n")
    assert [op["name"] for op in sandbox("catalogue", 60)] == ["triple"]
    row = sandbox.run_job(
        performance=True, timing={"repeats": 5}, profile=True, profiling={"capture_directory": "seen"}
    )
    assert_passes(row)
    assert row["time_us"] > 0
    assert json.loads(sandbox("trace", "seen", 60))["traceEvents"]
    assert sandbox.evaluate_candidate("a = a + 1")["verdict"] == "wrong"


def test_candidate_reads_only_readable_paths(sandbox, files):
    assert_passes(sandbox.evaluate_candidate(f"assert open('{files}/shown/notice').read() == 'text'"))
    assert_stopped(sandbox, f"open('{files}/shown/state/token')", "FileNotFoundError")
    assert_stopped(sandbox, f"open('{files}/elsewhere')", "FileNotFoundError")


def test_candidate_writes_only_to_scratch_directory(sandbox, files):
    assert_stopped(sandbox, f"open('{files}/shown/notice', 'w')", "Read-only file system")
    assert (files / "shown/notice").read_text() == "text"


def test_candidate_cannot_connect_to_loopback_listener(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_stopped(sandbox, f"socket.create_connection({listener.getsockname()})", "unreachable")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_candidate_cannot_connect_to_host_abstract_socket_but_can_bind_one(sandbox):
    name = f"\0kernelgate-test-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen()
        assert_stopped(sandbox, f"socket.socket(socket.AF_UNIX).connect({name!r})", "ConnectionRefusedError")
        assert_passes(sandbox.evaluate_candidate(f"with socket.socket(socket.AF_UNIX) as own: own.bind({name!r})"))


def test_candidate_has_no_privileges_or_service_environment(sandbox):
    body = """
        assert os.getuid() != 0 and 'CapPrm:\\t0000000000000000' in open('/proc/self/status').read()
        assert b'swordfish' not in open('/proc/self/environ', 'rb').read() and 'SERVICE_SECRET' not in os.environ
        assert sorted(name for name in os.listdir('/proc') if name.isdigit()) == ['1', '2']
        assert not os.access('/proc/1/root', os.R_OK)
        with open('/proc/self/task/2/comm', 'w') as name: name.write('renamed')
    """
    assert_passes(sandbox.evaluate_candidate(body))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("kept = [b'x' * 2**24 for _ in range(256)]; time.sleep(20)", "memory limit"),
        (
            "for _ in range(128): os.posix_fallocate(os.memfd_create('x'), 0, 2**25)\ntime.sleep(20)",
            "memory limit",
        ),
        ("kept = [subprocess.Popen(['sleep', '20']) for _ in range(60)]; time.sleep(20)", "limit of 48 processes"),
        ("while True: print('x' * 999)", "output limit"),
        ("open('large', 'wb').truncate(2**27)", "File too large"),
        ("for n in range(9): open(f'file{n}', 'wb').write(bytes(2**23))", "No space left"),
        ("os.abort()", "SIGABRT"),
    ],
    ids=["memory", "memory files", "processes", "output", "file size", "scratch", "crash"],
)
def test_exceeded_limit_stops_candidate_and_next_evaluation_passes(sandbox, body, reason):
    assert_stopped(sandbox, body, reason)


def test_timeout_stops_candidate_without_restarting_host(sandbox):
    host = list_child_pids(sandbox.process.pid)
    assert_stopped(sandbox, "while True: pass", "without progress", "timed_out", timeout=2)
    assert list_child_pids(sandbox.process.pid) == host


def test_ending_evaluation_removes_its_processes_and_files(sandbox):
    marker = f"600.{uuid.uuid4().int % 10**9}"
    sandbox.begin_evaluation(
        "import subprocess\n"
        f"subprocess.Popen(['sleep', '{marker}'], start_new_session=True)\n"
        "open('left', 'w').close()\n"
        "def run(a): return a * 3\n"
    )
    assert_passes(sandbox.run_job())
    assert any(marker in line for line in read_command_lines())
    sandbox("end")
    assert not any(marker in line for line in read_command_lines())
    assert_passes(sandbox.evaluate_candidate("assert not os.path.exists('left')"))


@pytest.mark.parametrize("text", ['{"event":"end"}\n', '{"event":"row","row":5}\n', "[" * 10**5 + "\n", '{"event":'])
def test_malformed_event_stops_only_its_own_evaluation(sandbox, text):
    # The worker's replies go out on descriptor 4.
    assert_stopped(sandbox, f"os.write(4, {text!r}.encode()); os._exit(7)", "the process")


SEARCH_OWN_MEMORY = """
import re
with open("/proc/self/mem", "rb", buffering=0) as memory, open("/proc/self/maps") as maps:
    for span, access, _, _, inode, *_ in map(str.split, maps.readlines()):
        start, end = (int(address, 16) for address in span.split("-"))
        for at in range(start, end, 2**20) if access == "rw-p" and inode == "0" else ():
            memory.seek(at)
            assert not re.search(rb"canary-[0-9a-f]{32}", memory.read(min(2**20, end - at))), "found"
"""


def test_later_worker_does_not_inherit_submitted_source(open_sandbox, sandbox_error):
    sandbox = open_sandbox(spares=0)
    sandbox.begin_evaluation(f"kept = 'canary-{uuid.uuid4().hex}'\ndef run(a): return a * 3")
    assert_passes(sandbox.run_job())
    with pytest.raises(sandbox_error, match="found"):
        sandbox("call", "builtins:exec", SEARCH_OWN_MEMORY, 60)
    sandbox.begin_evaluation("")
    sandbox("call", "builtins:exec", SEARCH_OWN_MEMORY, 60)


def test_spares_are_paused_while_a_candidate_is_timed(sandbox):
    def is_any_paused():
        descendants = [sandbox.process.pid]
        states = []
        for member in descendants:
            with contextlib.suppress(OSError):
                descendants += list_child_pids(member)
                states.append(Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split()[0])
        return "T" in states

    with ThreadPoolExecutor() as pool:
        row = pool.submit(sandbox.evaluate_candidate, "time.sleep(0.01)", performance=True, timing={"repeats": 50})
        wait_until(is_any_paused)
        assert row.result()["time_us"] > 0
    wait_until(lambda: not is_any_paused())


def test_evaluation_continues_in_new_process_after_crash(sandbox, sandbox_error):
    sandbox.begin_evaluation("def run(a): return a * 3")
    with pytest.raises(sandbox_error, match="problem: the process exited with code 3"):
        sandbox("call", "os:_exit", 3, 60)
    assert_passes(sandbox.run_job())


def test_killed_spares_and_a_killed_host_are_replaced(open_sandbox, sandbox_error):
    sandbox = open_sandbox()
    sandbox("start")
    (host,) = list_child_pids(sandbox.process.pid)
    supervisors = [supervisor for owner in list_child_pids(host)[1:] for supervisor in list_child_pids(owner)]
    for supervisor in supervisors:
        os.kill(supervisor, signal.SIGKILL)
    # A spare that has not terminated yet could be selected, and would then terminate during the evaluation.
    wait_until(lambda: not any(Path(f"/proc/{supervisor}").exists() for supervisor in supervisors))
    assert_passes(sandbox.evaluate_candidate())

    sandbox.begin_evaluation("def run(a): return a * 3")
    assert_passes(sandbox.run_job())
    namespace_owners = [Path(f"/proc/{pid}/cwd") for pid in list_child_pids(host)]
    os.kill(host, signal.SIGKILL)
    wait_until(lambda: not any(owner.exists() for owner in namespace_owners))
    with pytest.raises(sandbox_error, match="harness: "):
        sandbox.run_job()
    assert_passes(sandbox.evaluate_candidate())


def test_start_fails_without_namespaces_unless_unconfined(open_sandbox, files, sandbox_error):
    # A process whose user has no mapping may not make namespaces.
    with pytest.raises(sandbox_error, match="usage: cannot confine a process: create a user namespace"):
        open_sandbox(prefix=("unshare", "--user"))("start")
    # This also shows that the operations above fail because of confinement, and not because of the tests' setup.
    unconfined = open_sandbox(prefix=("unshare", "--user"), confined=False)
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        body = f"open('{files}/shown/state/token').close(); socket.create_connection({listener.getsockname()}).close()"
        assert_passes(unconfined.evaluate_candidate(body))
