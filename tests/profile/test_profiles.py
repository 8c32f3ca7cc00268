import csv
import gzip
import json
import re
import shlex

import pytest
import torch

import kernelgate as kg

ONE_CASE = ["run", "configs/quickstart.yaml", "--op", "silu_mul", "--case-indices", "0", "--format", "json"]


def run_profile(kernelgate, device, *flags):
    (row,) = kernelgate(*ONE_CASE, "--device", device, *flags, exit=0).rows
    return row["profile"]


def test_trace_defaults_to_20_calls_and_percentages_sum_to_100(kernelgate, device):
    profile = run_profile(kernelgate, device, "--checks", "profile")
    assert (profile["status"], profile["calls"]) == ("complete", 20)
    assert sum(kernel["percent"] for kernel in profile["kernels"]) == pytest.approx(100)
    assert [(step["name"], step["start_us"]) for step in profile["timeline"]] == [(profile["kernels"][0]["name"], 0)]


def test_trace_reuses_timed_calls(kernelgate, device):
    assert run_profile(kernelgate, device, "--checks", "performance", "profile", "--repeats", "7")["calls"] == 7


def test_deep_mode_on_cpu_warns_that_gpu_is_required(kernelgate):
    profile = run_profile(kernelgate, "cpu", "--profile-mode", "deep")
    assert (profile["status"], profile["roofline"], profile["counters"]) == ("partial", None, None)
    assert "need a GPU" in profile["warnings"][0]


@pytest.mark.parametrize("format", ["json", "json.gz", "csv"])
def test_export_has_span_for_case_and_each_repeat(kernelgate, device, format, tmp_path):
    run_profile(
        kernelgate, device, "--checks", "profile", "--repeats", "3", "--out", tmp_path, "--trace-format", format
    )
    with (gzip.open if format == "json.gz" else open)(tmp_path / f"trace.{format}", "rt") as file:
        events = list(csv.DictReader(file)) if format == "csv" else json.load(file)["traceEvents"]
    spans = [event["name"] for event in events if "user_annotation" in event.values()]
    assert (spans.count("silu_mul case 0"), spans.count("vectorized")) == (1, 3)


def test_profiles_doc_command_writes_trace(kernelgate, doc_examples, tmp_path):
    (command,) = doc_examples("docs/profiles.md", "sh")
    kernelgate(*shlex.split(command.replace("--out out", f"--out {tmp_path}"))[1:], exit=0)
    assert (tmp_path / "trace.json").exists()


@pytest.mark.gpu
def test_export_correlates_every_kernel_with_launch(kernelgate, tmp_path):
    run_profile(kernelgate, "cuda", "--checks", "profile", "--out", tmp_path)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels, launches = (
        [event["args"]["correlation"] for event in events if re.match(category, event.get("cat", ""))]
        for category in ("kernel", "cuda_")
    )
    assert len(set(kernels)) == len(kernels) >= 20
    assert set(kernels) <= set(launches)


@pytest.mark.gpu
def test_op_mode_reports_kernels_and_roofline():
    x = torch.randn(2**24, device="cuda")
    profile = kg.time(lambda x: x.sin().sin().cos(), [x], profile="op", flops=3 * x.numel()).profile
    assert sorted(kernel["launches"] for kernel in profile["kernels"]) == [1, 2]
    assert all(kernel["registers"] > 0 and 0 < kernel["theoretical_occupancy"] <= 1 for kernel in profile["kernels"])
    assert profile["roofline"]["limit"] == "memory"
    assert 0 < profile["roofline"]["share_of_roof"] < 1


@pytest.mark.gpu
@pytest.mark.parametrize("copy", [torch.neg, torch.clone], ids=["kernel", "memcpy"])
def test_deep_mode_counts_copied_bytes_and_leaves_cupti_usable(copy):
    x = torch.randn(2**26, device="cuda")
    profile = kg.time(copy, [x], profile="deep").profile
    if "ERR_NVGPUCTRPERM" in str(profile["warnings"]):
        pytest.skip("needs permission to read counters")
    assert profile["status"] == "complete", profile
    assert profile["counters"]["metrics"]["dram__bytes_read.sum"] == pytest.approx(x.nbytes, rel=0.05)
    assert kg.time(copy, [x]).timing.method == "cupti"
