import json
import socket
import sys

import pytest

# Replaces the Python of a hosted worker. It runs the native worker on the CPU, and rewrites its events to report a GPU.
MOCK_GPU_HOST = """
import json, os, subprocess, sys, time
from pathlib import Path

models, directory = json.loads(os.environ["MODELS"]), Path(sys.argv[0]).parent
launch = json.loads(sys.argv[-1])
gpu = int(launch["device"].partition(":")[2] or 0)
if models[gpu] is None:
    sys.exit("this GPU is busy")
command = [os.environ["WORKER"], sys.argv[-2], json.dumps(launch | {"device": "cpu"})]
device = {"device": models[gpu], "device_id": f"here/{gpu}"}
for line in subprocess.Popen(command, stdout=subprocess.PIPE, text=True).stdout:
    event = json.loads(line) if line.strip() else {}
    event.get("identity", {}).update(device, gpus=len(models), capabilities=["cuda", "sm_80"])
    event.get("row", {}).update(device)
    if "row" in event:
        # Waits until the other workers have a job too, however slowly they start.
        (directory / f"working-{gpu}").touch()
        while len(list(directory.glob("working-*"))) < int(os.environ["CONCURRENT_WORKERS"]):
            time.sleep(0.01)
    print(json.dumps(event), flush=True)
"""


@pytest.fixture
def run_on_mock_gpus(kernelgate, paced, build, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!{sys.executable}\n{MOCK_GPU_HOST}")
    python.chmod(0o755)
    (tmp_path / "empty.py").touch()

    def run_kernelgate(models, *arguments, concurrent_workers=1, exit=0):
        env = {"KERNELGATE_PYTHON": str(python), "WORKER": str(build / "bin" / "kernelgate-worker")}
        env |= {"MODELS": json.dumps(models), "CONCURRENT_WORKERS": str(concurrent_workers)}
        suites = ["--suite", paced.make_suite(), "--suite", tmp_path / "empty.py"]
        return kernelgate(
            "run", paced.write_config(12, device="auto"), *suites, "--format", "json", *arguments, env=env, exit=exit
        )

    return run_kernelgate


def test_each_gpu_of_first_model_gets_worker_and_rows_keep_plan_order(run_on_mock_gpus):
    rows = run_on_mock_gpus(["NVIDIA A100", "NVIDIA T400", None, "NVIDIA A100"], concurrent_workers=2).rows
    assert [(row["case"], row["kernel"]) for row in rows] == [(i, k) for i in range(12) for k in ("paced", "plain")]
    assert {row["device_id"] for row in rows} == {"here/0", "here/3"}
    assert [row["device_id"] for row in rows[::2]] == [row["device_id"] for row in rows[1::2]]


def test_each_repetition_uses_new_worker_processes(run_on_mock_gpus, paced):
    rows = run_on_mock_gpus(["NVIDIA A100"] * 2, "--benchmark_repetitions=3", concurrent_workers=2).rows
    assert {len(row["repetitions"]) for row in rows} == {3}
    assert {len({call.process for call in paced.read_calls() if call.n == n}) for n in range(1, 13)} == {3}


def test_label_or_device_index_selects_gpu(run_on_mock_gpus):
    models = ["NVIDIA T400", "NVIDIA A100"]
    assert {row["device"] for row in run_on_mock_gpus(models, "--label", "A100,bfloat16").rows} == {"NVIDIA A100"}
    assert {row["device_id"] for row in run_on_mock_gpus(models[1:] * 2, "--device", "cuda:1").rows} == {"here/1"}
    assert (
        "no device of this machine has the label 'h100'" in run_on_mock_gpus(models, "--label", "h100", exit=2).stderr
    )


def test_rows_record_device_and_device_labels_match(kernelgate, device):
    arguments = ["run", "configs/quickstart.yaml", "--op", "gelu", "--case-indices", 0, "--device", device]
    results = json.loads(kernelgate(*arguments, "--label", f"{device},float16,native", "--format", "json").stdout)
    for row in results["rows"]:
        assert row["device"] == results["environment"]["device"]
        assert row["device_id"].startswith(socket.gethostname() + "/")
    assert "has the label 'sm_990'" in kernelgate(*arguments, "--label", "sm_990", exit=2).stderr
    assert "expected a name" in kernelgate(*arguments, "--label", "a|b", exit=2).stderr
