"""isolate=True: calls that run in a worker process."""

import os
import signal
import sys
import threading
import time

import pytest
import torch

import kernelgate as kg

X = kg.random((40, 64))
FACTOR = 1


def scale_input(x):
    return x * FACTOR


def test_isolate_reports_segfault_exit_and_hang_as_verdicts(monkeypatch, capsys):
    monkeypatch.setitem(globals(), "FACTOR", 2)
    kernels = {
        "segfault": lambda x: signal.raise_signal(signal.SIGSEGV),
        "exits": lambda x: os._exit(0),
        "hangs": lambda x: print("about to hang") or time.sleep(600),
        "right": scale_input,
    }
    report = kg.compare(lambda x: x + x, kernels, [X], device="cpu", isolate=True, timeout=4, repeats=2)
    assert [row.verdict for row in report] == ["crashed", "crashed", "timed_out", "correct"], report
    assert report.rows[3].speedup.value > 0
    assert "about to hang" in capsys.readouterr().err


def test_isolate_transfers_modules_compiled_functions_and_aliased_inputs(device):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(64))

        def forward(self, x, row):
            return (x + row) * self.weight

    model, x = Model().to(device), torch.randn(40, 64, device=device)

    def assert_aliased(x, row):
        assert row.data_ptr() == x.data_ptr()
        return model(x, row)

    kernels = {
        "module": torch.compile(model, backend="eager"),
        "function": torch.compile(lambda x, row: model(x, row), backend="eager", fullgraph=True),
        "assert_aliased": assert_aliased,
    }
    report = kg.compare(model, kernels, [x, x[0]], passes=["forward", "backward"], isolate=True, repeats=2)
    assert len(report.rows) == 6 and report, report


def test_isolate_forks_new_worker_per_call_and_restarts_host_on_environment_change(monkeypatch):
    def report_process_state(x):
        torch.call_count = getattr(torch, "call_count", 0) + 1
        raise kg.Unsupported(f"{os.getppid()} {os.getpid()} {torch.call_count} {os.environ.get('SETTING')}")

    def get_process_state():
        return kg.check(scale_input, report_process_state, [X], device="cpu", isolate=True).detail.split()

    first = get_process_state()
    if (child := os.fork()) == 0:
        # Runs the destructors that a normal exit of the child would run.
        vars(sys.modules["kernelgate._api.isolation"]._thread_cache).clear()
        os._exit(0)
    os.waitpid(child, 0)
    second = get_process_state()
    monkeypatch.setenv("SETTING", "new")
    third = get_process_state()
    assert first[0] == second[0] != third[0] and first[1] != second[1]
    assert [call[2:] for call in (first, second, third)] == [["1", "None"], ["1", "None"], ["1", "new"]]
    assert not os.path.exists(f"/proc/{first[0]}")


def halve_input(x):
    return x / 2


class ModuleUsingGlobal(torch.nn.Linear):
    def forward(self, x):
        return halve_input(super().forward(x))


def test_compiled_module_resolves_globals_after_pickling_by_value():
    model = ModuleUsingGlobal(64, 64)
    row = kg.check(model, torch.compile(torch.nn.Sequential(model), backend="eager"), [X], isolate=True)
    assert row, row.detail


def test_isolate_raises_usage_error_for_unpicklable_candidate():
    lock = threading.Lock()
    with pytest.raises(kg.UsageError, match=r"cannot send.*lock"):
        kg.check(scale_input, lambda x: lock and x, [X], isolate=True)


STICKY_SCRIPT = """
import torch, kernelgate as kg

def read_out_of_bounds(x):
    return x[torch.full((1,), 10**6, device=x.device)]

x = [kg.random((40, 64))]
rows = kg.compare(torch.exp, {"faulty": read_out_of_bounds, "right": torch.exp}, x, isolate=True, repeats=2).rows
assert [row.verdict for row in rows] == ["crashed", "correct"], rows
for candidate in (read_out_of_bounds, torch.exp):
    try:
        kg.check(torch.exp, candidate, x)
    except kg.DeviceError as error:
        print(error)
"""


@pytest.mark.gpu
def test_sticky_cuda_error_is_crashed_in_worker_and_device_error_in_process(run_program):
    assert run_program(sys.executable, "-c", STICKY_SCRIPT, exit=0).stdout.count("restart Python") == 2
