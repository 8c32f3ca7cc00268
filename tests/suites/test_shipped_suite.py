"""Runs the gate on the shipped kernels."""

import json
import platform
import random
import re
import shutil

import pytest

ELEMENTWISE = ["relu", "gelu", "silu", "sigmoid", "tanh", "abs", "add", "mul", "add_relu", "silu_mul"]
ROWWISE = ["softmax", "row_sum", "rms_norm", "add_rms_norm", "layer_norm"]
OPS = ELEMENTWISE + ROWWISE
DTYPES = ["float32", "float16", "bfloat16"]

# Shapes for each row layout. With an odd width, consecutive rows also have different alignments.
LAYOUTS = {
    "narrow": [(rows, cols) for rows in (67, 65_539) for cols in range(1, 9)],
    "unpacked": [(67, cols) for cols in (9, 15, 17, 33, 65, 127, 129, 191)],
    "unpacked-many-rows": [(1 + 600_000 // cols, cols) for cols in (9, 13, 17, 25, 35, 95)],
    "sub-warp": [(67, cols) for cols in (12, 16, 24, 40, 72, 128, 136, 264, 512)],
    "warp-with-edges": [(67, cols) for cols in (193, 263, 281, 527)],
    "block": [(9, cols) for cols in (1000, 1001, 4096, 16384, 16391, 20000, 32767, 32768)],
    "block-many-rows": [(9001, 504), (9001, 1000), (9001, 1001), (3001, 2001), (600, 8192)],
    "streamed": [(65, 32791), (65, 24000)],
    "split": [(1, 32776), (3, 50257), (1, 1_000_003), (1, 36_865)],
}
SANITIZER_SHAPES = [
    (67, 33),
    (67, 40),
    (5, 263),
    (30, 1001),
    (2, 16391),
    (65, 32791),
    (3, 50257),
    (65_539, 3),
    (67, 131),
]


def write_config(directory, ops, shapes, dtypes=DTYPES):
    workloads = [{"rows": rows, "cols": cols} for rows, cols in shapes]
    config = directory / "config.yaml"
    config.write_text(json.dumps({"ops": {op: {"dtype": dtypes, "workloads": workloads} for op in ops}}))
    return config


@pytest.fixture
def run_gate_on_device(kernelgate, tmp_path):
    def run_and_check(device, ops, shapes, *options, env=None):
        options = ("--device", device, "--checks", "correctness", "--format", "json", *options)
        done = kernelgate("run", write_config(tmp_path, ops, shapes), *options, env=env)
        rows = done.rows
        assert [(r["op"], r["dtype"], r["axes"], r["detail"]) for r in rows if r["verdict"] != "correct"] == []
        assert len(rows) == len(ops) * len(DTYPES) * len(shapes)
        assert done.returncode == 0
        return rows

    return run_and_check


@pytest.fixture
def run_gate(run_gate_on_device, device):
    return lambda *arguments, **options: run_gate_on_device(device, *arguments, **options)


def test_kernels_pass_at_sizes_near_pack_vector_and_block_boundaries(run_gate):
    run_gate(OPS, [(1, 1), (1, 7), (3, 3), (1, 16), (1, 255), (1, 257), (1, 2048), (1, 2055), (37, 1021)])


@pytest.mark.gpu
def test_elementwise_kernels_pass_with_one_and_two_packs_per_thread(run_gate_on_device):
    run_gate_on_device("cuda", ELEMENTWISE, [(1, 131_073), (3, 133_333), (1024, 1024), (1, 1_051_007), (1, 1_050_632)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_row_kernels_pass_in_each_layout(run_gate_on_device, device, layout):
    shapes = LAYOUTS[layout]
    if device == "cpu":
        # Large row counts select layouts only on a GPU. With two threads, a single wide row is divided among them.
        shapes = [(min(rows, 2 + 100_000 // cols), cols) for rows, cols in shapes]
    run_gate_on_device(device, ROWWISE, shapes, env={"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"})


def test_kernels_pass_on_random_shapes(run_gate):
    generator = random.Random(5)
    run_gate(OPS, [(int(2 ** generator.uniform(0, 7)), int(2 ** generator.uniform(1, 12))) for _ in range(5)])


@pytest.mark.alone
def test_kernels_pass_stress_on_empty_unaligned_and_non_finite_inputs(run_gate):
    for row in run_gate(OPS, [(33, 200)], "--stress"):
        passed = {result["name"] for result in row["stress"] if result["verdict"] == "correct"}
        assert passed >= {"rows=0", "cols=4099", "unaligned", "negative-infinity", "nan", "subnormal"}, row


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have one instruction set")
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_cpu_kernels_pass_with_avx2_and_portable_code(run_gate_on_device, capability):
    env = {"ATEN_CPU_CAPABILITY": capability}
    run_gate_on_device("cpu", OPS, [(35, 3), (5, 11)], env=env)
    run_gate_on_device("cpu", OPS, [(9, 200)], "--stress", env=env)


LARGE_MEAN_OP = """
KG_OP(large_mean).input("x", {"rows", "cols"}).normal(100, 1).input("weight", {"cols"}).input("bias", {"cols"})
    .scalar("eps", 1e-5).output("out", {"rows", "cols"});
KG_REFERENCE(large_mean, [](const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, double eps) {
  return at::layer_norm(x, x.size(1), weight, bias, eps);
});
"""
LARGE_MEAN_KERNEL = """
KG_KERNEL(large_mean, vectorized, rowwise(LayerNorm{}, "x", per_column("weight"), per_column("bias"), scalar("eps")));
"""


def test_documented_op_and_layer_norm_with_large_mean_compile_and_pass(run_gate, device, root, doc_examples, tmp_path):
    formula, op, cpu_kernel = doc_examples("docs/shipped-kernels.md", "cpp")
    [cuda_kernel] = doc_examples("docs/shipped-kernels.md", "cuda")
    ops = f"#include <kernelgate/kernelgate.h>\n{op}{LARGE_MEAN_OP}"
    header, kernel = ("rowwise.h", cpu_kernel) if device == "cpu" else ("rowwise.cuh", cuda_kernel)
    kernels = f"""#include "{root}/suites/{device}/{header}"
        namespace suites {{ {formula} }}
        namespace suites::{device} {{ {kernel} {LARGE_MEAN_KERNEL} }}"""
    sources = {"all.cpp": ops + kernels} if device == "cpu" else {"ops.cpp": ops, "kernels.cu": kernels}
    options = []
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
        options += ["--suite", tmp_path / name]
    env = {"KERNELGATE_CACHE": str(tmp_path), "KERNELGATE_CXXFLAGS": "-O0"}
    run_gate(["normalize", "large_mean"], [(40, 300), (3, 40001)], *options, env=env)


@pytest.fixture
def run_sanitizer(run_program, build):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")

    def run_and_check(tool, *arguments):
        filters = ("--target-processes", "all", "--kernel-name", "kns=suites", "--report-api-errors", "no")
        command = (build / "bin" / "kernelgate", *arguments, "--device", "cuda", "--timeout", "300")
        done = run_program("compute-sanitizer", "--tool", tool, *filters, "--error-exitcode", "9", *command, exit=0)
        assert set(re.findall(r"SUMMARY: (\d+)", done.stdout + done.stderr)) == {"0"}, done.stdout

    return run_and_check


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_reports_no_errors(run_sanitizer, tmp_path, tool):
    if tool == "memcheck":
        config = write_config(tmp_path, OPS, SANITIZER_SHAPES, ["float32", "bfloat16"])
    else:
        # These tools are slow, and only a few layouts use shared memory.
        config = write_config(tmp_path, ROWWISE, [(67, 33), (2, 16391), (1, 50257), (65_539, 3)], ["bfloat16"])
    run_sanitizer(tool, "run", config, "--checks", "correctness")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "shape"), [("add_relu", (3, 44_445)), *(("add_rms_norm", s) for s in SANITIZER_SHAPES[2:])]
)
def test_kernels_do_not_read_out_of_bounds(run_sanitizer, tmp_path, op, shape):
    # In `run`, such a read would land in a guard region. `replay` also calls the kernel without guard regions.
    config = write_config(tmp_path, [op], [shape], ["bfloat16"])
    run_sanitizer("memcheck", "replay", config, "--op", op, "--case", "0", "--kernel", "vectorized")


def test_quickstart_reports_speedup_for_every_kernel(kernelgate, device):
    rows = kernelgate("run", "configs/quickstart.yaml", "--device", device, "--format", "json", exit=0).rows
    assert {row["op"] for row in rows} == {"add", "gelu", "silu_mul", "softmax"}
    assert {row["dtype"] for row in rows} == set(DTYPES)
    assert all(row["verdict"] == "correct" and row["speedup"]["value"] > 0 for row in rows)


def test_large_config_docs_and_tests_list_every_op(kernelgate, root):
    assert re.findall(r"KG_OP\((\w+)\)", (root / "suites/ops.cpp").read_text()) == OPS
    assert re.findall(r"^(\w+):", kernelgate("list", "configs/large.yaml", exit=0).stdout, re.MULTILINE) == OPS
    assert set(re.findall(r"`(\w+)`", (root / "docs/shipped-kernels.md").read_text())) >= set(OPS)
