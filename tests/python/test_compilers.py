"""torch.compile and Triton. On the CPU, Triton runs in its interpreter, which is chosen when it is imported."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kernelgate as kg

X = kg.random((40, 64))


def compute_reference(x):
    return x.sin() * 2


def make_recording_backend(graphs, runs):
    def compile_graph(graph, inputs):
        graphs.append(inputs)
        return lambda *arguments: runs.append(arguments) or graph(*arguments)

    return compile_graph


def test_each_shape_compiles_once_beyond_default_recompile_limit():
    graphs, runs = [], []
    compiled = torch.compile(lambda x: x.sin() * 2, backend=make_recording_backend(graphs, runs))
    limit = torch._dynamo.config.recompile_limit
    for size in range(2, limit + 4):
        runs.clear()
        assert kg.compare(compute_reference, compiled, [kg.random((40, size))], repeats=3)
        assert len(graphs) == size - 1 and len(runs) > 3
    assert torch._dynamo.config.recompile_limit == limit and torch._dynamo.config.automatic_dynamic_shapes


def test_backend_failure_is_compile_error_despite_suppress_errors():
    def raise_backend_error(graph, inputs):
        raise RuntimeError("no such instruction")

    compiled = torch.compile(lambda x: x.sin() * 2, backend=raise_backend_error)
    with torch._dynamo.config.patch(suppress_errors=True):
        row = kg.check(compute_reference, compiled, [X])
    assert row.verdict == "compile_error" and "no such instruction" in row.detail.splitlines()[0]


def test_dynamo_settings_apply_in_other_threads_only_during_run():
    def read_setting_in_new_thread():
        with ThreadPoolExecutor(1) as executor:
            return executor.submit(lambda: torch._dynamo.config.fail_on_recompile_limit_hit).result()

    values_during_run = set()

    def record_setting(x):
        values_during_run.add(read_setting_in_new_thread())
        return compute_reference(x)

    assert read_setting_in_new_thread() is False
    kg.assert_correct(compute_reference, record_setting, [X])
    assert values_during_run == {True}
    assert read_setting_in_new_thread() is False


def test_compiled_reference_runs_eagerly_in_float64():
    graphs = []
    compiled = torch.compile(lambda x: x.sin() * 2, backend=make_recording_backend(graphs, []))
    row = kg.assert_correct(compiled, compute_reference, [X])
    assert [inputs[0].dtype for inputs in graphs] == [torch.float32] and not row.notes


@pytest.mark.gpu
def test_inductor_model_passes_and_is_timed_in_all_passes():
    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.LayerNorm(128)).cuda()
    report = kg.compare(model, torch.compile(model), [X], passes=["forward", "backward", "full"], repeats=8)
    assert report and all(row.time_us > 0 for row in report), report


TRITON_SCRIPT = """
import os, sys, torch, triton, triton.language as tl
import kernelgate as kg

@triton.jit
def double_value(x):
    return x * 2

@triton.jit
def double_kernel(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, double_value(tl.load(x + offsets, mask=offsets < count)), mask=offsets < count)

@triton.jit
def misspelled_kernel(x, out, count, BLOCK: tl.constexpr):
    tl.store(out, tl.lode(x))

def make_launcher(kernel, blocks=triton.cdiv, **options):
    def launch_kernel(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (blocks(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), **options)
        return out
    return launch_kernel

device, isolate = sys.argv[1], sys.argv[2] == "True"
configs = [triton.Config({"BLOCK": block}) for block in ([256, 512] if device == "cuda" else [256])]
kernels = {
    "right": make_launcher(double_kernel, BLOCK=256),
    "tuned": make_launcher(triton.autotune(configs, key=["count"])(double_kernel)),
    "no_tail": make_launcher(double_kernel, lambda count, block: count // block, BLOCK=256),
    "misspelled_kernel": make_launcher(misspelled_kernel, BLOCK=256),
}
report = kg.compare(lambda x: x * 2, kernels, [kg.random(1000)], device=device, isolate=isolate, repeats=2)
print(report.render("json"))
"""


@pytest.mark.parametrize("isolate", [False, True])
def test_triton_kernels_defined_in_script_get_expected_verdicts(run_program, tmp_path, device, isolate):
    (tmp_path / "script.py").write_text(TRITON_SCRIPT)
    env = {"TRITON_INTERPRET": "1" if device == "cpu" else "0"}
    rows = run_program(sys.executable, tmp_path / "script.py", device, isolate, env=env, exit=0).rows
    misspelled_verdict = "compile_error" if device == "cuda" else "crashed"
    assert [row["verdict"] for row in rows] == ["correct", "correct", "wrong", misspelled_verdict], rows
    assert "lode" in rows[3]["detail"].splitlines()[0]


def test_triton_example_passes_native_triton_and_compiled_kernels(kernelgate, root, tmp_path, device):
    config = root / "examples/triton/silu_mul.yaml"
    if device == "cpu":
        # The interpreter is far too slow for the example's sizes.
        suite, config = config.with_suffix(".py"), tmp_path / "small.yaml"
        config.write_text(f"suites: ['{suite}']\nops: {{silu_mul: {{axes: {{rows: 5, cols: 300}}}}}}\n")
    env = {"TRITON_INTERPRET": "1" if device == "cpu" else "0"}
    arguments = ["--device", device, "--case-indices", 0, "--repeats", 2, "--format", "json"]
    rows = kernelgate("run", config, *arguments, env=env, exit=0).rows
    verdicts = {row["kernel"]: row["verdict"] for row in rows}
    assert verdicts == dict.fromkeys(["vectorized", "triton[block=1024]", "triton[block=4096]", "compiled"], "correct")
