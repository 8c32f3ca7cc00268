"""docs/tutorial.md. Its `bash` blocks need a GPU."""

import os

import pytest

PAGE = "docs/tutorial.md"


@pytest.fixture
def run_shell_command(run_program, build):
    def run_and_parse(command, *options):
        command = " ".join([command.strip().replace("build/lib", str(build / "lib")), "--format json", *options])
        return run_program("bash", "-c", command, exit=0, env={"PATH": f"{build / 'bin'}:{os.environ['PATH']}"}).rows

    return run_and_parse


def list_verdicts(rows):
    return [(row["kernel"], row["verdict"]) for row in rows]


@pytest.mark.alone
def test_tutorial_commands_produce_documented_verdicts(run_shell_command, doc_examples, device):
    naive, tiled, edges, tf32 = (run_shell_command(command, "--device", device) for command in doc_examples(PAGE, "sh"))
    assert list_verdicts(naive) == [("naive", "correct")] * 2
    assert list_verdicts(tiled) == [(f"tiled[tile={tile}]", "correct") for tile in (32, 64, 128)] * 2
    for row in naive + tiled:
        assert {"k=0", "unaligned", "nan"} <= {each["name"] for each in row["stress"] if each["verdict"] == "correct"}
    assert list_verdicts(edges) == [("whole_slices", "correct"), ("whole_slices", "wrong")]
    by_name = {row["kernel"]: row for row in tf32}
    assert "it would pass at the precision tf32" in by_name["tf32_unsaid"]["detail"]
    assert (by_name["tf32_declared"]["verdict"], by_name["tf32_declared"]["precision"]) == ("correct", "tf32")


@pytest.mark.gpu
@pytest.mark.alone
def test_cublaslt_passes_under_stress(run_shell_command):
    rows = run_shell_command("example_matmul examples/matmul/small.yaml --benchmark_filter=cublaslt --stress")
    assert list_verdicts(rows) == [("cublaslt", "correct"), ("cublaslt_tf32", "correct")] * 2


@pytest.mark.gpu
@pytest.mark.alone
def test_deep_profile_reports_documented_bound_for_each_step(run_shell_command, doc_examples):
    profiles = {
        row["kernel"]: row["profile"] for command in doc_examples(PAGE, "bash") for row in run_shell_command(command)
    }
    assert len(profiles) == 6
    assert {profile["roofline"]["limit"] for profile in profiles.values()} == {"compute"}
    full, tf32 = (profiles[name]["roofline"] for name in ("cublaslt", "cublaslt_tf32"))
    assert tf32["peak_gflop_per_s"] > 2 * full["peak_gflop_per_s"] and tf32["share_of_roof"] < 1.25
    assert profiles["naive"]["counters"]["bound"] not in ("arithmetic", "tensor_core", "unknown")
    assert profiles["cublaslt_tf32"]["counters"]["bound"] == "tensor_core"
