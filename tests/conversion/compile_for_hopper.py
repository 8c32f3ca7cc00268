"""Compiles generated kernels for sm_90 without a GPU, and prints statistics of their machine code as JSON.

The JIT's own binder specializes the arguments, as it does in a launch. Run this script without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import torch.nn.functional as F
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from kernelgate.conversion.example_runs import trace_example
from kernelgate.conversion.launchers import COMPILE_OPTIONS

TARGET = GPUTarget("cuda", 90, 32)
LARGE = (16384, 4096)


def apply_every_op(x, y):
    shared = torch.add(F.gelu(x).abs(), y, alpha=-2)
    return shared, F.gelu(F.silu(shared.tanh()).sigmoid().relu(), approximate="tanh") * 1e-40 + float("-inf")


def apply_masks(x, keep, drop):
    return (-(x - 1).square() / 3 * keep).masked_fill(drop, torch.finfo(x.dtype).min) ** 3


def apply_softmax(x):
    return x.softmax(-1)


def keep_layout(tensor):
    return tensor


# Each case is (function, input shapes, view to apply to each input).
CASES = {
    "gelu": (F.gelu, [LARGE], keep_layout),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), [LARGE], keep_layout),
    "tanh": (torch.tanh, [LARGE], keep_layout),
    "silu_mul": (lambda x, y: F.silu(x) * y, [LARGE, LARGE], keep_layout),
    "softmax": (apply_softmax, [LARGE], keep_layout),
    "every_op": (apply_every_op, [LARGE, LARGE], keep_layout),
    "bias": (lambda x, y: x.add_(y).relu_(), [LARGE, LARGE[1:]], keep_layout),
    "row_scale": (lambda x, y, z: x * y + z, [LARGE, (LARGE[0], 1), ()], keep_layout),
    "over_2^31": (lambda x, y: x + y, [(2**20, 4096), (4096,)], keep_layout),
    "odd_views": (lambda x, y: x * y, [(7, 33, 129), (7, 1, 129)], lambda t: t.transpose(0, 2)[1::2]),
    "masked": (apply_masks, [LARGE, (LARGE[0], 1), LARGE], keep_layout),
    "widening_softmax": (lambda x: x.softmax(-1, dtype=torch.float32), [LARGE], keep_layout),
    "one_element": (torch.relu, [(1,)], keep_layout),
    "narrow_softmax": (apply_softmax, [(64, 7, 33)], lambda t: t.transpose(0, 2)),
    "one_column_softmax": (apply_softmax, [(1, 1)], keep_layout),
    "widest_whole_softmax": (apply_softmax, [(64, 16384)], keep_layout),
    "wide_softmax": (apply_softmax, [(2**15, 2**17)], keep_layout),
}


def compile_case(name, dtype):
    function, shapes, view = CASES[name]
    input_specs = list(zip(shapes, [dtype, torch.int64, torch.bool] if name == "masked" else [dtype] * 3, strict=False))
    small_inputs = [
        torch.ones([min(size, 2) for size in shape], dtype=input_dtype) for shape, input_dtype in input_specs
    ]
    ((group, use),) = trace_example(function, small_inputs, [], None)[1].uses.items()
    launcher = use.kernel.get_launcher()
    inputs = [view(torch.empty(shape, dtype=input_dtype, device="meta")) for shape, input_dtype in input_specs]
    tensors = [
        *inputs,
        *(inputs[0].new_empty(inputs[0].shape, dtype=group.operations[-1].dtype) for _ in group.outputs),
    ]
    _, warps, arguments = launcher.compute_tiling(tensors, tensors[-1] if group.outputs else tensors[0])

    kernel, backend, options = launcher.kernel, make_backend(TARGET), {"num_warps": warps, **COMPILE_OPTIONS}
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialization, launch_options = bind(*tensors, *arguments, **options)
    triton.runtime.jit.compute_cache_key({}, specialization, launch_options)
    options, *source = kernel._pack_args(backend, options, bound, specialization, launch_options)
    elements = arguments[4] * arguments[5] if "softmax" in name else arguments[-2]
    return triton.compile(ASTSource(kernel, *source), TARGET, vars(options)), elements / (32 * warps)


def inspect_machine_code(name, dtype):
    kernel, elements_per_thread = compile_case(name, dtype)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        tools = triton.knobs.nvidia
        usage = subprocess.check_output([tools.cuobjdump.path, "-res-usage", file.name], text=True)
        # Dataflow analysis only resolves branch targets, and takes over a third of nvdisasm's time.
        dump = subprocess.check_output([tools.nvdisasm.path, "--print-code", "--no-dataflow", file.name], text=True)
    opcodes = [op for op in re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", dump) if op != "NOP"]
    return {
        "instructions_per_element": len(opcodes) / elements_per_thread,
        "accesses": sorted({op for op in opcodes if op.startswith(("LDG", "STG"))}),
        "spills": sum(op.startswith(("LDL", "STL")) for op in opcodes),
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "shared_bytes": kernel.metadata.shared,
    }


if __name__ == "__main__":
    pairs = [argument.split(":") for argument in sys.argv[1:]]
    print(json.dumps({f"{name}:{dtype}": inspect_machine_code(name, getattr(torch, dtype)) for name, dtype in pairs}))
