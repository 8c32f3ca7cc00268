"""`kernelgate matrix` and `kg.matrix`, with their worker processes."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import kernelgate as kg
from kernelgate import runtimes

MODEL = """
import time
import torch
import kernelgate as kg

class Model(torch.nn.Sequential):
    pass

class Slow(torch.nn.Module):
    # An export omits the sleep, so an exported runtime is the fastest at any machine load.
    def forward(self, x):
        time.sleep(0.004)
        return x

model = Model(Slow(), torch.nn.GELU(), torch.nn.Linear(64, 64))
inputs = {"<b>one</b> row": [kg.random((1, 64))], "many rows": [kg.random((32, 64))]}
"""
MODEL_WITH_GLOBALS = """
import torch
import kernelgate as kg

GAIN = 2

def apply_gain(x):
    return x * GAIN

class Net(torch.nn.Linear):
    def forward(self, x):
        return apply_gain(super().forward(x))

model, inputs = Net(64, 64), [kg.random((32, 64))]
"""


@pytest.fixture(scope="module")
def plugin_site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("faulty_runtimes.py"), directory)
    (info := directory / "faulty-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    entries = [f"{name.lower()} = faulty_runtimes:{name}\n" for name in ("Crashing", "Hanging", "Failing", "Cheating")]
    (info / "entry_points.txt").write_text("".join(["[kernelgate.runtimes]\n", *entries]))
    (directory / "my model.py").write_text(MODEL)
    (directory / "single.py").write_text(MODEL + "inputs = inputs['many rows']\n")
    return directory, {"PYTHONPATH": ":".join([str(directory), *sys.path])}


@pytest.fixture(scope="module")
def matrix_run(kernelgate, plugin_site, tmp_path_factory):
    if reason := runtimes.why_unavailable("onnxruntime", "cpu"):
        pytest.skip(reason)
    directory, environment = plugin_site
    out = tmp_path_factory.mktemp("out")
    arguments = ["--runtimes", "failing,cheating", "onnxruntime", "tensorrt", "--precisions", "float32", "INT8"]
    arguments += ["--max-error", "1e-3", "--device", "cpu", "--jobs", 1, "--out", out]
    process = kernelgate("matrix", directory / "my model.py", *arguments, env=environment, exit=1)
    results = json.loads((out / "matrix.json").read_text())
    cells = {(cell["runtime"], cell["precision"]): cell for cell in results["cells"] if cell["case"] == "many rows"}
    return process.stdout, results, cells, out


def test_correct_cell_has_errors_times_and_sizes(matrix_run):
    _, results, cells, _ = matrix_run
    cell = cells["onnxruntime", "fp32"]
    assert results["format"] == 1 and len(results["cells"]) == 2 * 9
    assert cell["verdict"] == "correct" and cell["max_error"] < 1e-5
    assert cell["speedup"]["low"] < cell["speedup"]["value"] < cell["speedup"]["high"]
    assert min(cell[field] for field in ("time_us", "host_us", "build_s")) > 0
    assert cell["size_bytes"] > 64 * 64 * 4 > cells["onnxruntime", "int8"]["size_bytes"]
    assert cell["memory_bytes"] >= 2 * 32 * 64 * 4


def test_failed_cells_have_detail_and_no_speedup(matrix_run):
    table, results, cells, _ = matrix_run
    for cell in results["cells"]:
        assert cell["verdict"] == "correct" or (cell["detail"] and cell["speedup"] is cell["time_us"] is None)
    assert not any("×" in line for line in table.splitlines() if "✗" in line)
    assert [cells["cheating", "fp32"][field] for field in ("verdict", "stage")] == ["wrong", "gate"]
    assert cells["cheating", "fp32"]["max_error"] > 1
    assert cells["tensorrt", "int8"]["detail"] == "runs only on cuda"
    assert "failing at fp32: stage parse, node node<img" in table
    assert "\x1b" not in table


def test_max_error_rejects_cell_that_passes_gate(matrix_run):
    cell = matrix_run[2]["onnxruntime", "int8"]
    assert (cell["verdict"], cell["stage"]) == ("wrong", "max-error")
    assert cell["error_ratio"] < 1 and 1e-3 < cell["max_error"] < 0.1


def test_advised_model_is_written_and_runs(matrix_run, plugin_site):
    import onnxruntime

    from kernelgate._api.model_file import load_model_file

    table, results, _, out = matrix_run
    assert (results["advice"]["runtime"], results["advice"]["precision"]) == ("onnxruntime", "fp32")
    assert "Adopt onnxruntime fp32" in table
    models = out / "model_repository"
    assert sorted(path.name for path in models.iterdir()) == ["my_model_b_one_b_row", "my_model_many_rows"]
    assert sorted(path.name for path in out.iterdir()) == ["matrix.html", "matrix.json", "model_repository"]
    x = torch.randn(32, 64)
    session = onnxruntime.InferenceSession(models / "my_model_many_rows/1/model.onnx")
    (result,) = session.run(["output0"], {"input0": x.numpy()})
    torch.testing.assert_close(torch.tensor(result), load_model_file(plugin_site[0] / "my model.py").model(x))


@pytest.mark.skipif(not (shutil.which("chromium") and importlib.util.find_spec("playwright")), reason="needs Chromium")
def test_html_escapes_user_text_and_makes_no_request(matrix_run):
    from playwright.sync_api import sync_playwright

    url, problems = (matrix_run[3] / "matrix.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda sent: sent.url != url and problems.append(sent.url))
        page.goto(url)
        assert page.locator("h2").nth(1).text_content() == "<b>one</b> row (1x64)"
        assert page.locator("img").count() == 0
        assert "node node<img src=x onerror=alert(1)>" in page.locator("body").text_content()
        assert page.locator("h2 + p").first.text_content().startswith("Adopt onnxruntime fp32")
        assert page.locator("td .highlighted").count() == 2
        overview_failures = page.locator("table").first.locator(".bad").all_text_contents()
        assert {text.split()[1] for text in overview_failures} == {"wrong", "compile_error"}
    assert not problems


def test_crash_affects_one_cell_and_interrupt_keeps_finished_cells(build, plugin_site, tmp_path):
    directory, environment = plugin_site
    pid_file = tmp_path / "pid"
    command = [build / "bin/kernelgate", "matrix", directory / "single.py", "--device", "cpu", "--jobs", "1"]
    command += ["--runtimes", "crashing", "cheating", "hanging", "--precisions", "fp32", "--out", tmp_path]
    environment = os.environ | environment | {"HANGING_PID_FILE": str(pid_file)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "No advice: the run was interrupted" in process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert not Path("/proc", pid_file.read_text().strip()).exists()
    eager, crashed, later = json.loads((tmp_path / "matrix.json").read_text())["cells"]
    assert [eager["verdict"], crashed["verdict"], later["verdict"]] == ["correct", "crashed", "wrong"]
    assert crashed["stage"] == "engine"
    assert crashed["detail"] == "its process was killed by SIGSEGV (Segmentation fault)\nlast output"


def test_hang_times_out_one_cell(kernelgate, plugin_site):
    directory, environment = plugin_site
    arguments = ["--runtimes", "hanging", "--precisions", "fp32", "--timeout", 4, "--jobs", 2, "--repeats", 2]
    process = kernelgate(
        "matrix", directory / "single.py", *arguments, "--device", "cpu", "--format", "json", env=environment, exit=1
    )
    found = [(cell["verdict"], cell["stage"]) for cell in json.loads(process.stdout)["cells"]]
    assert found == [("correct", ""), ("timed_out", "tuning")]


def test_classes_and_globals_of_model_file_compile_in_worker(kernelgate, tmp_path):
    (tmp_path / "net.py").write_text(MODEL_WITH_GLOBALS)
    arguments = ["--runtimes", "compile", "--precisions", "bf16", "--repeats", 2, "--device", "cpu", "--jobs", 1]
    assert "2 correct" in kernelgate("matrix", tmp_path / "net.py", *arguments, exit=0).stdout


def test_documented_example_runs(doc_examples):
    exec(doc_examples("docs/matrix.md", "python")[0], {})


def test_failing_model_is_invalid_problem_in_every_cell():
    matrix = kg.matrix(torch.nn.Linear(4, 4), [kg.random((2, 5))], runtimes="compile", precisions="fp16", device="cpu")
    assert [cell.verdict for cell in matrix] == ["invalid_problem"] * 2
    assert "shapes cannot be multiplied" in matrix["eager", "fp32"].detail
    assert matrix.advice.runtime is None and not matrix


@pytest.mark.gpu
@pytest.mark.alone
def test_every_gpu_cell_is_correct_or_unsupported(tmp_path):
    model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(256, 256))
    matrix = kg.matrix(model, [kg.random((8, 256))], device="cuda", out=tmp_path)
    assert matrix and matrix.models, matrix
    assert all(matrix["eager", precision].speedup for precision in ("tf32", "fp16", "bf16", "int8", "fp8")), matrix
    assert all(cell.launch_bound == (cell.host_us > cell.time_us) for cell in matrix if cell.measure == "union"), matrix
    assert matrix["eager", "tf32"].max_error > 10 * matrix["compile", "fp32"].max_error


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"runtimes": ["tensort"]}, "unknown runtime 'tensort'.*tensorrt"),
        ({"precisions": "fp6"}, "unknown precision 'fp6'"),
        ({"precisions": []}, "at least one"),
        ({"max_error": float("nan")}, "max_error=nan"),
        ({"max_eror": 1}, "unknown keyword 'max_eror'.*max_error"),
        ({"jobs": 0}, "jobs=0"),
        ({"inputs": [kg.random((2, 4), "bf16")]}, "starts from float32.*bfloat16"),
    ],
)
def test_invalid_keyword_raises_usage_error(keywords, message):
    with pytest.raises(kg.UsageError, match=message):
        kg.matrix(torch.nn.Linear(4, 4), **{"inputs": [kg.random((2, 4))], **keywords})


def test_foreign_model_directory_is_not_overwritten(tmp_path):
    (tmp_path / "model_repository/Linear").mkdir(parents=True)
    with pytest.raises(kg.UsageError, match="not overwritten"):
        kg.matrix(torch.nn.Linear(4, 4), [kg.random((2, 4))], out=tmp_path)


def test_help_does_not_import_torch(kernelgate):
    process = kernelgate("matrix", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}, exit=0)
    assert "--max-error" in process.stdout and "argparse" in process.stderr and "torch" not in process.stderr
