"""Runs the examples of docs/nightly.md verbatim, in a project with a small config."""

import json
import os
import re

import pytest

yaml = pytest.importorskip("yaml")
PAGE = "docs/nightly.md"


class Project:
    def __init__(self, home, build, run_program):
        self.directory, self.run_program = home / "kernels", run_program
        (self.directory / "configs").mkdir(parents=True)
        self.env = {"HOME": str(home), "PATH": f"{build / 'bin'}:{os.environ['PATH']}"}
        self.write_config([8, 16])

    def write_config(self, sizes):
        # No case is timed, so exit codes do not depend on timing noise.
        op = {"axes": {"rows": 1, "cols": sizes}, "cases": {"correctness": "all", "performance": []}}
        (self.directory / "configs" / "nightly.yaml").write_text(json.dumps({"device": "cpu", "ops": {"softmax": op}}))

    def run_shell(self, script, exit=0, **env):
        return self.run_program("sh", "-ec", script, exit=exit, cwd=self.directory, env=self.env | env)


@pytest.fixture
def project(tmp_path, build, run_program):
    return Project(tmp_path, build, run_program)


def test_shell_examples_accept_new_baseline(project, doc_examples):
    assert "Run 2 is the new level of 2 rows" in project.run_shell("".join(doc_examples(PAGE, "sh"))).stdout


def test_cron_example_prints_only_on_failure(project, doc_examples):
    [table] = doc_examples(PAGE, "crontab")
    command = table.splitlines()[1].split(maxsplit=5)[5]
    assert not re.search(r"(?<!\\)%", command), "cron would end the command there"
    command = command.replace("\\%", "%")
    assert project.run_shell(command).stdout == ""
    assert len(list(project.directory.glob("nights/*/report.html"))) == 1
    project.write_config([8])
    assert "1 missing" in project.run_shell(command, exit=1).stdout


def test_workflow_example_writes_summary_and_artifact(project, doc_examples, tmp_path):
    [workflow] = doc_examples(PAGE, "yaml")
    steps = yaml.safe_load(workflow)["jobs"]["kernels"]["steps"]
    summary = tmp_path / "summary.md"
    project.run_shell("\n".join(step.get("run", "") for step in steps), GITHUB_STEP_SUMMARY=str(summary))
    assert "No regression" in summary.read_text()
    assert (project.directory / steps[-1]["with"]["path"]).exists()


def test_requeued_slurm_job_is_recorded_once(project, doc_examples):
    [script] = doc_examples(PAGE, "sbatch")
    for _ in range(2):
        project.run_shell(script, SLURM_JOB_ID="41")
    assert project.run_shell("kernelgate history history.db").stdout.startswith("1 run\n")


def test_nightly_config_covers_every_shipped_op(kernelgate, root):
    kernelgate("list", "configs/nightly.yaml", exit=0)
    shipped = re.findall(r"KG_OP\((\w+)\)", "".join(path.read_text() for path in (root / "suites").rglob("*.cpp")))
    assert set(yaml.safe_load((root / "configs" / "nightly.yaml").read_text())["ops"]) == set(shipped)
