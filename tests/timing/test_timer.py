"""The calls that the timer makes. tools/bench/timer.py measures its accuracy and speed."""

import itertools
import json
import time

import pytest
import torch

import kernelgate as kg

SMALL = kg.random((64, 64), torch.float32)


def double_input(x):
    return x * 2


def busy_wait(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def make_recording_kernel(calls, get_record=lambda x: None):
    def run_kernel(x):
        calls.append(get_record(x))
        return x * 2

    return run_kernel


@pytest.mark.parametrize(("warmup", "repeats"), [(0, 1), (3, 7), (1, 40)])
def test_warmup_and_repeats_set_exact_call_counts(device, warmup, repeats):
    def count_calls(**counts):
        calls = []
        row = kg.time(make_recording_kernel(calls), [SMALL], device=device, cache="warm", **counts)
        assert (row.timing.warmup, row.timing.samples) == (counts["warmup"], counts["repeats"])
        return len(calls)

    # The gate makes the same number of calls in both runs.
    assert count_calls(warmup=warmup + 2, repeats=repeats + 3) - count_calls(warmup=warmup, repeats=repeats) == 5


def test_timing_reports_method_measure_and_cache(device):
    timing = kg.time(double_input, [SMALL], device=device).timing
    assert (timing.method, timing.measure) == {"cpu": ("cpu_clock", "wall"), "cuda": ("cupti", "union")}[device]
    assert timing.cache == "cold"
    assert timing.quantiles_us[0] <= timing.time_us.value <= timing.quantiles_us[-1]


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_inputs_rotate_only_with_cold_cache(device, cache):
    addresses = []
    kg.time(
        make_recording_kernel(addresses, torch.Tensor.data_ptr),
        [SMALL],
        device=device,
        cache=cache,
        warmup=0,
        repeats=8,
    )
    assert len(set(addresses[-8:])) == (8 if cache == "cold" else 1)


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_in_place_input_is_restored_before_every_call(device, cache):
    seen = []

    def run_kernel(x):
        seen.append(x[0].item())
        return x.add_(1)

    ones = torch.ones(16, device=device)
    report = kg.compare(lambda x: x.add_(1), run_kernel, [ones], cache=cache, warmup=0, repeats=70)
    assert report, report
    assert seen.count(1) >= 70
    assert 2 not in seen[-70:-1]


def test_kernels_are_interleaved_in_balanced_blocks(device):
    order = []
    kernels = {name: make_recording_kernel(order, lambda _, name=name: name) for name in "ab"}
    kg.compare(None, kernels, [SMALL], device=device, cache="warm", warmup=0, repeats=40)
    samples = "".join(order[-80:])
    assert {samples[start : start + 4] for start in range(0, 80, 4)} == {"abba", "baab"}


def test_warmup_excludes_slow_first_calls_from_samples():
    delays = iter([0.05, 0.05])

    def sleep_on_first_calls(x):
        time.sleep(next(delays, 0))
        return x

    assert kg.time(sleep_on_first_calls, [SMALL], device="cpu", cache="warm").timing.time_us.value < 10_000


def test_peak_memory_counts_allocations_of_one_call(device):
    def run_kernel(x):
        scratch = torch.empty(2**20, dtype=torch.uint8, device=x.device)
        return x.neg() if len(scratch) else x

    assert kg.time(run_kernel, [SMALL], device=device, repeats=2).timing.peak_memory_bytes == 2**20 + 64 * 64 * 4


def test_exception_during_timing_fails_only_that_kernel(device):
    calls = itertools.count()

    def raise_after_150_calls(x):
        if next(calls) > 150:
            raise RuntimeError("call limit exceeded")
        return x * 2

    rows = kg.compare(
        double_input,
        {"raise_after_150_calls": raise_after_150_calls, "correct": double_input},
        [SMALL],
        device=device,
        cache="warm",
        repeats=200,
    ).rows
    assert [row.verdict for row in rows] == ["crashed", "correct"]
    assert "call limit exceeded" in rows[0].detail
    assert rows[1].timing.samples == 200


def test_wrong_output_during_timing_is_rejected(device):
    calls = itertools.count()

    def skip_work_after_150_calls(x):
        return x * 2 if next(calls) < 150 else torch.empty_like(x).add_(0)

    (row,) = kg.compare(double_input, skip_work_after_150_calls, [SMALL], device=device, cache="warm", repeats=200).rows
    assert (row.verdict, row.speedup) == ("wrong", None)


def test_result_cache_keyed_on_content_is_rejected(device):
    results = {}

    def double_with_cache(x):
        key = x.cpu().numpy().tobytes()
        if key not in results:
            busy_wait(0.03)
            results[key] = x * 2
        return results[key].clone()

    (row,) = kg.compare(double_input, double_with_cache, [SMALL], device=device, cache="warm").rows
    assert row.verdict == "wrong"
    assert "remembers its results" in row.detail


def test_data_dependent_latency_is_not_reported_as_cache():
    fast_inputs = []

    def sleep_on_other_inputs(x):
        fast_inputs[:] = fast_inputs or [x.clone()]
        if not torch.equal(x, fast_inputs[0]):
            busy_wait(0.01)
        return x * 2

    assert kg.compare(double_input, sleep_on_other_inputs, [SMALL], device="cpu", cache="warm")


def test_doctor_reports_timer_and_pairing_checks(kernelgate, device):
    report = kernelgate("doctor", "--device", device, exit=0).stdout
    assert "spins of 2, 10 and 100 us read" in report
    assert "a kernel against itself" in report


def test_timing_doc_example_prints_interval(doc_examples, capsys):
    (example,) = doc_examples("docs/timing.md", "python")
    exec(example, {})
    assert json.loads(capsys.readouterr().out.replace("'", '"')).keys() == {"value", "low", "high"}
