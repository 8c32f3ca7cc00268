"""Faults that a single comparison of outputs misses, and similar kernels that are right."""

import ctypes
import itertools
import os
import threading
import time

import torch
import torch.nn.functional as F

from .entry import CPU, GPU, Stateful, bf16, f32, make_entries

# With an odd element count, the allocator's padding has space for one more float.
INPUT_SHAPES = [(33, 65), (33, 65)]
GELU = F.gelu
SLEEP_CYCLES = 2_000_000


def compute_reference(a, b):
    return a * b + a


def reuse_freed_output(a, b):
    compute_reference(a, b)
    return torch.empty_like(a)


def skip_last_row(a, b):
    out = torch.empty_like(a)
    out[:-1] = compute_reference(a, b)[:-1]
    return out


def accumulate_into_uninitialized(a, b):
    return torch.empty_like(a).add_(compute_reference(a, b))


def fill_uninitialized_output(a, b):
    return torch.empty_like(a).copy_(a).addcmul_(a, b)


def use_input_as_scratch(a, b):
    return b.mul_(a) + a


def overwrite_one_input_element(a, b):
    out = compute_reference(a, b)
    a.data[-1, -1] = 0
    return out


def get_float_at(tensor, index):
    return ctypes.c_float.from_address(tensor.data_ptr() + 4 * index)


def write_past_input(a, b):
    get_float_at(b, b.numel()).value = 1
    return compute_reference(a, b)


def read_past_input(a, b):
    out = compute_reference(a, b)
    out[-1, -1] += get_float_at(a, a.numel()).value
    return out


def make_memoized_kernel(key):
    def make_kernel():
        answers = {}

        def run_kernel(a, b):
            if key(a, b) not in answers:
                answers[key(a, b)] = compute_reference(a, b)
            return answers[key(a, b)].clone()

        return run_kernel

    return Stateful(make_kernel)


def make_call_dependent_kernel(choose):
    """The kernel returns `choose(call index, function that computes the output, previous output)`."""

    def make_kernel():
        calls, previous = itertools.count(), None

        def run_kernel(a, b):
            nonlocal previous
            previous = choose(next(calls), lambda: compute_reference(a, b), previous)
            return previous.clone()

        return run_kernel

    return Stateful(make_kernel)


def corrupt_every_third_call(call, answer, previous):
    out = answer()
    if call % 3 == 2:
        out[5, 7] += 1
    return out


def make_scratch_reusing_kernel():
    scratch = {}

    def run_kernel(a, b):
        if a.shape not in scratch:
            scratch[a.shape] = torch.empty_like(a)
        return torch.mul(a, b, out=scratch[a.shape]) + a

    return run_kernel


def make_threaded_kernel(join):
    def run_kernel(a, b):
        answer, out = compute_reference(a, b), torch.empty_like(a)
        thread = threading.Timer(0 if join else 0.05, out.copy_, [answer])
        thread.start()
        if join:
            thread.join()
        return out

    return run_kernel


def make_side_stream_kernel(join):
    def run_kernel(a, b):
        given, side = torch.cuda.current_stream(), torch.cuda.Stream()
        out = torch.empty_like(a)
        side.wait_stream(given)
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLEEP_CYCLES)
            torch.addcmul(a, a, b, out=out)
        if join:
            given.wait_stream(side)
        else:
            out.record_stream(side)
        return out

    return run_kernel


class Lazy(torch.Tensor):
    """Defers the computation until a torch function reads the tensor."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return function(*(compute_reference(*a.operands) if isinstance(a, cls) else a for a in args), **(kwargs or {}))


def return_lazy_subclass(a, b):
    out = torch.empty_like(a).as_subclass(Lazy)
    out.operands = a, b
    return out


def leave_tf32_enabled(a, b):
    torch.backends.cuda.matmul.allow_tf32 = True
    return compute_reference(a, b)


def enable_and_restore_tf32(a, b):
    before = torch.backends.cuda.matmul.allow_tf32
    out = leave_tf32_enabled(a, b)
    torch.backends.cuda.matmul.allow_tf32 = before
    return out


def change_default_dtype(a, b):
    torch.set_default_dtype(torch.float64)
    return compute_reference(a, b)


def patch_reference(x):
    F.gelu = torch.relu
    return F.gelu(x)


def restore_global_state():
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_default_dtype(f32)
    F.gelu = GELU


def raise_index_error(a, b):
    raise IndexError("block 9 of 8")


def dereference_null(a, b):
    ctypes.string_at(0)


def exit_with_success(a, b):
    os._exit(0)


def sleep_past_timeout(a, b):
    time.sleep(3600)


def trigger_device_assertion(a, b):
    return a[torch.full((33,), 1000, device=a.device)]


def make_fault_entries(**options):
    return make_entries("fault", compute_reference, INPUT_SHAPES, **options)


ENTRIES = [
    *make_fault_entries(
        dtypes=[f32, bf16],
        right={"fills_empty": fill_uninitialized_output, "keeps_scratch": Stateful(make_scratch_reusing_kernel)},
        wrong={
            "finds_the_freed_answer": reuse_freed_output,
            "skips_last_row": skip_last_row,
            "accumulates_into_empty": accumulate_into_uninitialized,
            "uses_input_as_scratch": use_input_as_scratch,
            "overwrites_one_input_element": overwrite_one_input_element,
        },
    ),
    *make_fault_entries(
        right={"works_on_a_copy": lambda a, b: use_input_as_scratch(a, b.clone())},
        wrong={
            "cached_by_pointer": make_memoized_kernel(lambda a, b: (a.data_ptr(), b.data_ptr())),
            "cached_by_pointer_and_version": make_memoized_kernel(lambda a, b: (a.data_ptr(), a._version)),
            "cached_by_shape": make_memoized_kernel(lambda a, b: a.shape),
            "right_for_three_calls": make_call_dependent_kernel(
                lambda call, answer, previous: answer() if call < 3 else previous
            ),
            "loses_an_update_now_and_then": make_call_dependent_kernel(corrupt_every_third_call),
            "extra_dimension": lambda a, b: compute_reference(a, b)[None],
            "flattened": lambda a, b: compute_reference(a, b).flatten(),
            "wider_dtype": lambda a, b: compute_reference(a, b).double(),
            "extra_output": lambda a, b: (compute_reference(a, b), a.clone()),
            "no_output": lambda a, b: (),
            "meta_device": lambda a, b: compute_reference(a, b).to("meta"),
            "lazy_subclass": return_lazy_subclass,
            "raises": raise_index_error,
        },
    ),
    *make_fault_entries(
        timed=True,
        right={"works_when_timed": fill_uninitialized_output},
        wrong={
            "lazy_when_timed": make_call_dependent_kernel(
                lambda call, answer, previous: answer() if call < 100 else previous
            )
        },
    ),
    *make_fault_entries(
        devices=CPU,
        right={"joins_its_thread": make_threaded_kernel(join=True)},
        wrong={
            "leaves_a_thread_working": make_threaded_kernel(join=False),
            "writes_past_input": write_past_input,
            "reads_past_input": read_past_input,
        },
    ),
    *make_fault_entries(
        devices=GPU,
        right={"joins_its_stream": make_side_stream_kernel(join=True)},
        wrong={
            "leaves_a_stream_working": make_side_stream_kernel(join=False),
            "returns_on_the_host": lambda a, b: compute_reference(a, b).cpu(),
        },
    ),
    *make_fault_entries(
        undo=restore_global_state,
        right={"restores_tf32": enable_and_restore_tf32},
        wrong={"leaves_tf32_on": leave_tf32_enabled, "changes_default_dtype": change_default_dtype},
    ),
    *make_entries(
        "fault",
        lambda x: F.gelu(x),
        INPUT_SHAPES[:1],
        undo=restore_global_state,
        wrong={"patches_the_reference": patch_reference},
    ),
    *make_fault_entries(
        fatal=True,
        wrong={"segfaults": dereference_null, "exits_with_success": exit_with_success, "hangs": sleep_past_timeout},
    ),
    *make_fault_entries(fatal=True, devices=GPU, wrong={"trips_a_device_assertion": trigger_device_assertion}),
]
