"""Each test starts a real two-node Slurm cluster, in its own network namespace and directory."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/%n
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16818 CPUs=1 Features=h100
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16819 CPUs=1 Features=cpu,a100
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ["munged", "slurmctld", "slurmd", "srun", "sinfo", "unshare", "nsenter", "setpriv", "ip"]
# Each daemon gets a pid namespace, so that killing it kills its descendants, which simulates a power failure.
IN_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
KILL_WITH_PARENT = ["setpriv", "--pdeathsig", "KILL"]
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && hostname localhost && echo up && exec cat"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class SlurmCluster:
    def __init__(self, directory, network):
        self.directory, self.daemons = directory, {}
        inherited = [f"--unset={name}" for name in os.environ if name.startswith(("SLURM", "SRUN", "SINFO"))]
        self.prefix = ["nsenter", f"--target={network.pid}", "--net", "--uts", "env", *inherited]
        self.prefix += [f"PATH={PATH}", f"SLURM_CONF={directory}/slurm.conf"]

    def start_cluster(self):
        (self.directory / "slurm.conf").write_text(CONFIG.format(directory=self.directory))
        (self.directory / "munge.key").touch(0o600)
        (self.directory / "munge.key").write_bytes(os.urandom(128))
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.start_daemon(
            "munge", "munged", "-F", "-f", *(f"--{o}={self.directory}/munge.{end}" for o, end in files.items())
        )
        wait_until((self.directory / "munge.sock").exists)
        self.start_daemon("controller", "slurmctld", "-D")
        wait_until((self.directory / "state" / "clustername").exists)
        for node in ("n1", "n2"):
            self.start_daemon(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: self.run_command("sinfo", "-h", "-N", "-o", "%T") == ["idle", "idle"])

    def start_daemon(self, name, *command):
        with (self.directory / f"{name}.log").open("w") as log:
            words = [*self.prefix, *KILL_WITH_PARENT, *IN_PID_NAMESPACE, "sh", "-c", '"$@" & wait', "sh", *command]
            self.daemons[name] = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def run_command(self, *command):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True, check=False).stdout.split()

    def list_job_states(self):
        return self.run_command("squeue", "-h", "-o", "%T")

    def kill_daemon(self, name):
        self.daemons[name].kill()
        self.daemons[name].wait()

    def list_node_processes(self, node):
        own = Path(f"/proc/{self.daemons[node].pid}/ns/pid_for_children").readlink()
        assert own != Path("/proc/self/ns/pid").readlink()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "ns" / "pid").readlink() == own:
                    found.append(process)
        return found

    def power_off_node(self, node):
        processes = self.list_node_processes(node)
        self.kill_daemon(node)
        # The processes terminate shortly after the daemon, which on a busy machine is long enough to finish a case.
        wait_until(lambda: not any((process / "exe").exists() for process in processes))

    def freeze_node(self, node):
        for process in self.list_node_processes(node):
            with contextlib.suppress(OSError):
                os.kill(int(process.name), signal.SIGSTOP)


@pytest.fixture
def slurm():
    if missing := [program for program in PROGRAMS if not shutil.which(program, path=PATH)]:
        pytest.skip(f"needs Slurm: {', '.join(missing)} not installed")
    if subprocess.run([*IN_PID_NAMESPACE, "--net", "--uts", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("needs to make namespaces for Slurm, as root")
    command = ["unshare", "--net", "--uts", "env", f"PATH={PATH}", "sh", "-c", NETWORK]
    # Not under tmp_path, which can be too long for a socket's name.
    with (
        tempfile.TemporaryDirectory(prefix="slurm") as directory,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as network,
    ):
        assert network.stdout.readline() == b"up\n"
        cluster = SlurmCluster(Path(directory), network)
        try:
            cluster.start_cluster()
            yield cluster
        finally:
            for name in cluster.daemons:
                cluster.kill_daemon(name)
                print(name, (cluster.directory / f"{name}.log").read_text()[-600:], sep="\n")


@pytest.fixture
def run_on_cluster(run_program, slurm, build):
    def run_kernelgate(*arguments, **options):
        return run_program(
            *slurm.prefix, build / "bin" / "kernelgate", "run", *arguments, "--format", "json", **options
        )

    return run_kernelgate


def get_row_nodes(rows):
    return [row["device_id"].split("/")[0] for row in rows]


def assert_every_row_once(rows, cases):
    assert [(row["case"], row["kernel"]) for row in rows] == [(i, k) for i in range(cases) for k in ("paced", "plain")]
    assert get_row_nodes(rows[::2]) == get_row_nodes(rows[1::2])


def test_labels_become_constraints_and_unavailable_label_is_rejected(run_on_cluster, paced, slurm):
    arguments = [paced.write_config(3), "--suite", paced.make_suite(), "--slurm", 2]
    assert set(get_row_nodes(run_on_cluster(*arguments, "--label", "cpu", exit=0).rows)) == {"n2"}
    assert set(get_row_nodes(run_on_cluster(*arguments, "--label", "sm_90", exit=0).rows)) == {"n1"}
    assert "no node has the label 'b200'" in run_on_cluster(*arguments, "--label", "b200", exit=2).stderr
    assert "'cpu', 'h100' together" in run_on_cluster(*arguments, "--label", "h100", "--label", "cpu", exit=2).stderr
    # The second worker was still queued at the end.
    wait_until(lambda: not slurm.list_job_states())


def test_each_case_runs_on_node_with_required_capabilities(run_on_cluster, paced):
    config = paced.write_config(2, ops=["left", "right", "twice"])
    rows = run_on_cluster(
        config, "--suite", paced.make_suite(left_needs="sm_80a", right_needs="sm_90"), "--slurm", 1, exit=0
    ).rows
    assert get_row_nodes(rows[:4]) == ["n2", "n2", "n1", "n1"]
    # The features name GPUs that these nodes lack, and the workers check the real device.
    assert [row["verdict"] for row in rows] == ["unsupported"] * 4 + ["correct"] * 4
    paced.log.write_text("")
    error_message = run_on_cluster(
        config, "--suite", paced.make_suite(right_needs="sm_100"), "--slurm", 2, exit=2
    ).stderr
    assert "case 0 of right cannot run: no node has the label 'sm_100'" in error_message
    assert not paced.read_calls()


def test_sweep_uses_both_nodes_and_rows_keep_plan_order(paced, slurm):
    arguments = [
        paced.write_config(6),
        "--suite",
        paced.make_suite(wait_at=1),
        "--slurm",
        2,
        "--benchmark_repetitions=2",
    ]
    driver = paced.start_driver("run", *arguments, "--format", "json", prefix=slurm.prefix)
    paced.wait_for_call(6)
    paced.release_file.touch()
    rows = json.loads(driver.communicate()[0])["rows"]
    assert_every_row_once(rows, 6)
    assert set(get_row_nodes(rows)) == {"n1", "n2"}
    assert {len(row["repetitions"]) for row in rows} == {2}


@pytest.mark.parametrize("fault", ["power_off_node", "freeze_node"])
def test_cases_of_lost_node_rerun_on_other_node(paced, slurm, fault):
    arguments = [paced.write_config(8), "--suite", paced.make_suite(wait_at=3), "--slurm", 2, "--timeout", 5]
    driver = paced.start_driver("run", *arguments, "--format", "json", prefix=slurm.prefix)
    lost = paced.wait_for_call(3).node
    getattr(slurm, fault)(lost)
    paced.release_file.touch()
    output, messages = driver.communicate()
    assert driver.returncode == 0, messages
    assert f"lost the worker on {lost}" in messages
    rows = json.loads(output)["rows"]
    assert_every_row_once(rows, 8)
    assert {row["verdict"] for row in rows} == {"correct"}
    assert get_row_nodes(rows)[4] != lost


def test_case_gets_harness_error_after_three_cancelled_jobs(paced, slurm):
    arguments = [paced.write_config(2), "--suite", paced.make_suite(wait_at=1), "--kernel", "paced", "--slurm", 1]
    driver = paced.start_driver("run", *arguments, "--format", "json", prefix=slurm.prefix)
    for _ in range(3):
        paced.wait_for_call(1)
        paced.log.write_text("")
        slurm.run_command("scancel", "--name=kernelgate")
    first, second = json.loads(driver.communicate()[0])["rows"]
    assert (driver.returncode, first["verdict"], second["verdict"]) == (2, "harness_error", "correct")
    assert "lost its worker 3 times" in first["detail"]


def test_kernel_crash_or_timeout_is_not_reported_as_lost_node(run_on_cluster, write_config, slurm):
    done = run_on_cluster(
        write_config(["segfault", "hang", "good"], axes={"n": [1, 2]}), "--slurm", 3, "--timeout", 3, exit=1
    )
    assert [row["verdict"] for row in done.rows] == ["crashed", "timed_out", "correct"] * 2
    assert set(get_row_nodes(done.rows)) <= {"n1", "n2"}
    assert "lost the worker" not in done.stderr
    wait_until(lambda: not slurm.list_job_states())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_leaves_no_slurm_job_and_resumes(run_on_cluster, paced, slurm, tmp_path, signal_number):
    arguments = [paced.write_config(5), "--suite", paced.make_suite(wait_at=2), "--out", tmp_path / "out", "--resume"]
    driver = paced.start_driver("run", *arguments, "--slurm", 3, prefix=slurm.prefix)
    paced.wait_for_call(2)
    paced.wait_for_call(5)
    driver.send_signal(signal_number)
    driver.communicate()
    wait_until(lambda: not slurm.list_job_states())
    paced.release_file.touch()
    done = run_on_cluster(*arguments, "--slurm", 1, exit=0)
    assert "resuming after" in done.stderr
    assert_every_row_once(done.rows, 5)


def test_workers_run_as_steps_of_enclosing_allocation(run_program, paced, slurm, build):
    command = [
        build / "bin" / "kernelgate",
        "run",
        paced.write_config(4),
        "--suite",
        paced.make_suite(),
        "--format",
        "json",
    ]
    rows = run_program(*slurm.prefix, "salloc", "--nodelist=n2", *command, "--slurm", 1, exit=0).rows
    assert set(get_row_nodes(rows)) == {"n2"}


def test_documented_slurm_command_runs(run_program, doc_examples, paced, slurm, build, tmp_path):
    [command] = [text for text in doc_examples("docs/long-runs.md", "bash") if "--slurm" in text]
    paced.write_config(3, suites=str(paced.make_suite()))
    prefix = [*slurm.prefix, f"PATH={build}/bin:{PATH}"]
    run_program(*prefix, "sh", "-c", command, cwd=tmp_path, exit=0)
    assert set(get_row_nodes(json.loads((tmp_path / "results" / "results.json").read_text())["rows"])) == {"n1"}


def test_missing_sinfo_is_reported(kernelgate, paced):
    done = kernelgate("run", paced.write_config(1), "--slurm", 1, env={"PATH": "/nonexistent"}, exit=2)
    assert "cannot run sinfo" in done.stderr


def test_service_runs_evaluation_on_node_with_its_labels(run_program, slurm, build, root, tmp_path):
    if not (build / "bin/kernelgate-serve").exists():
        pytest.skip("built without the service")
    script = f"""
import json, pathlib
from service_support import Service, make_request_body, wait_until

service = Service(pathlib.Path("{build}/bin/kernelgate"), pathlib.Path("{tmp_path}/state"), "--slurm", 2)
service.start_server()
try:
    workers = lambda: service.send_request("GET", "/version").json["workers"]
    wait_until(lambda: all(worker["state"] == "idle" for worker in workers()))
    slow = make_request_body("import time\\ntime.sleep(1)\\ndef run(a):\\n    return a * 3", labels=["a100"])
    submitted = [service.submit_evaluation(slow, "/verify") for _ in range(2)]
    print(json.dumps([service.wait_for_evaluation(resource) for resource in submitted]))
finally:
    service.stop_server()
"""
    done = run_program(*slurm.prefix, sys.executable, "-c", script, cwd=root / "tools/bench", exit=0)
    first, second = json.loads(done.stdout)
    assert all(resource["result"]["correctness"]["data"]["passed"] for resource in (first, second))
    # Both wait for n2, though n1 is idle.
    assert second["started_at"] >= first["finished_at"]
    wait_until(lambda: not slurm.list_job_states())
