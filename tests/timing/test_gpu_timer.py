"""The attribution of device activity to calls, and its aggregation into a time."""

import shutil
import sys
import threading

import pytest
import torch

import kernelgate as kg

pytestmark = pytest.mark.gpu

# About half a millisecond: much longer than a launch, so that the comparisons below hold by a wide margin.
CYCLES = 1_000_000


def launch_sleep(x):
    torch.cuda._sleep(CYCLES)
    return x


def time_kernel(kernel, **options):
    row = kg.time(kernel, [torch.ones(8, device="cuda")], repeats=8, **options)
    assert row.timing, row
    return row


def approximate_sleep_time():
    return pytest.approx(time_kernel(launch_sleep).time_us, rel=0.2)


def test_time_sums_sequential_launches():
    assert time_kernel(lambda x: launch_sleep(launch_sleep(launch_sleep(x)))).time_us / 3 == approximate_sleep_time()


def test_overlapping_streams_count_once():
    side = torch.cuda.Stream()

    def launch_on_two_streams(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            launch_sleep(x)
        launch_sleep(x)
        torch.cuda.current_stream().wait_stream(side)
        return x

    timing = time_kernel(launch_on_two_streams).timing
    assert timing.time_us.value == approximate_sleep_time()
    assert timing.sum_us / 2 == approximate_sleep_time()


def test_work_launched_by_another_thread_counts():
    def launch_from_thread(x):
        thread = threading.Thread(target=launch_sleep, args=(x,))
        thread.start()
        thread.join()
        return x

    assert time_kernel(launch_from_thread).time_us == approximate_sleep_time()


def test_graph_nodes_count_after_tracing_restarts():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch_sleep(launch_sleep(None))
    for _ in range(3):
        assert time_kernel(lambda x: graph.replay() or x).time_us / 2 == approximate_sleep_time()


def test_synchronizing_call_is_timed_by_span():
    timing = time_kernel(lambda x: x * x.sum().item()).timing
    assert timing.measure == "span"
    assert timing.time_us.value > timing.sum_us


def test_call_without_device_work_has_no_time():
    assert kg.time(lambda x: x, [torch.ones(8, device="cuda")]).time_us is None


def test_launch_bound_flag_is_set_only_for_short_kernels():
    assert time_kernel(lambda x: x + 1 + 1 + 1).timing.launch_bound
    assert not time_kernel(launch_sleep).timing.launch_bound


def test_event_method_agrees_with_cupti():
    row = time_kernel(launch_sleep, method="event")
    assert row.timing.method == "event"
    assert row.time_us == approximate_sleep_time()


def test_timer_works_after_torch_profiler(run_program):
    # Runs in a subprocess, because torch's profiler permanently replaces CUPTI's clock.
    script = f"""
import torch, kernelgate as kg
x = torch.ones(8, device="cuda")
def launch_sleep(x):
    torch.cuda._sleep({CYCLES})
    return x
before = kg.time(launch_sleep, [x]).time_us
for _ in range(2):
    with torch.profiler.profile() as profile:
        launch_sleep(x)
        torch.cuda.synchronize()
    assert any("spin_kernel" in event.name for event in profile.events())
    after = kg.time(launch_sleep, [x])
    assert after.time_us and abs(after.time_us / before - 1) < 0.2, (before, after)
"""
    run_program(sys.executable, "-c", script, exit=0)


@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_cupti_error_under_ncu_suggests_working_event_method(run_program, build):
    command = ["ncu", "--clock-control", "none", "--target-processes", "all", "--kernel-name", "none"]
    command += [build / "bin" / "kernelgate", "run", "configs/quickstart.yaml", "--op", "add", "--case-indices", "0"]
    assert "--method event" in run_program(*command, "--format", "json").stdout
    run_program(*command, "--method", "event", exit=0)
