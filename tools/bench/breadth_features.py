"""Defines a measurement, a function from a case count to a Cost, for each feature and each of its interfaces."""

import contextlib
import dataclasses
import functools
import itertools
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench_support import BENCH_DIRECTORY, BUILD, KERNELGATE, read_command_output
from breadth_cost import Cost, measure_command, monitor_processes, read_main_thread_cpu_seconds, wait_until_idle
from nightly_synthetic import extend_history
from service_support import NO_QUOTAS, RIGHT, Service, find_descendants, make_request_body

Measure = Callable[[int], Cost]

QUICK_OPTIONS = {"warmup": 1, "repeats": 4}
# The number of distinct shapes. One request to the service may contain at most 128 workloads.
SHAPE_COUNT = 100
HISTORY_RUN_COUNT = 10
FORMATS = ("table", "json", "csv", "markdown", "junit", "html")

PYTHON_SUITE = """
import kernelgate as kg

kg.op("axpy").scalar("alpha", 2.0).input("x", ["n"]).output("out", ["n"])
kg.reference("axpy")(lambda alpha, x: x * alpha)
kg.kernel("axpy", "swapped")(lambda alpha, x: alpha * x)
"""
MODEL = """
import torch

import kernelgate as kg


def model(x):
    return torch.sigmoid(x) * x


inputs = {{str(case): [kg.random((size,))] for case, size in enumerate({sizes})}}
"""
# These features hold all rows in memory, so their memory may grow linearly with the row count.
LINEAR_MEMORY_FEATURES = ("compare", "history", "benchmark json", "two builds")
# These commands have no cases, so their whole cost is start-up.
START_UP_ONLY = ("runtimes",)


class Bench:
    """The files and the server that the measurements share. A case has `elements` to `elements + 99` values."""

    def __init__(self, directory: Path, device: str, elements: int, confined: bool) -> None:
        self.directory, self.device, self.elements, self.confined = directory, device, elements, confined
        self.exit_stack = contextlib.ExitStack()
        self.seeds = itertools.count()
        directory.mkdir()

    def write_file(self, name: str, text: str) -> Path:
        (self.directory / name).write_text(text)
        return self.directory / name

    def make_output_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def get_sizes(self, cases: int) -> list[int]:
        return [self.elements + case % SHAPE_COUNT for case in range(cases)]

    def write_config(self, cases: int) -> Path:
        axes = {"alpha": list(range(2, 2 + max(1, cases // SHAPE_COUNT))), "n": self.get_sizes(min(cases, SHAPE_COUNT))}
        ops = {"axpy": {"dtype": "float32", "axes": axes}}
        return self.write_file(
            f"{cases}.yaml", json.dumps({"device": self.device, "cache": "warm", "ops": ops} | QUICK_OPTIONS)
        )

    def make_command(self, interface: str, cases: int, subcommand: str = "run") -> list[object]:
        if interface == "executable":
            return [BUILD / "bin" / "example_axpy", subcommand, self.write_config(cases)]
        if interface == "problem files":
            body = make_request_body(sizes=self.get_sizes(cases))
            arguments = [
                KERNELGATE,
                subcommand,
                "--definition",
                self.write_file("definition.json", json.dumps(body["definition"])),
            ]
            arguments += [
                "--workloads",
                self.write_file("workloads.jsonl", "\n".join(map(json.dumps, body["workloads"]))),
            ]
            arguments += ["--candidate", self.write_file("candidate.py", RIGHT)]
            quick = ["--device", self.device, "--warmup", 1, "--repeats", 4, "--cache", "warm"]
            return arguments + quick if subcommand == "run" else arguments
        native = BUILD / "lib" / "libexample_axpy.so"
        suite = self.write_file("suite.py", PYTHON_SUITE) if interface == "Python suite" else native
        return [KERNELGATE, subcommand, self.write_config(cases), "--suite", suite]

    def make_run_measurement(
        self, interface: str, *options: object, subcommand: str = "run", out: bool = False
    ) -> Measure:
        def measure_cost(cases: int) -> Cost:
            out_flags = ["--out", self.make_output_directory()] if out else []
            return measure_command(*self.make_command(interface, cases, subcommand), *options, *out_flags)

        return measure_cost

    def make_steady_measurement(self, interface: str) -> Measure:
        """Measure from the journal's first row to its last, which excludes the start-up exactly."""

        def measure_cost(cases: int) -> Cost:
            journal, checkpoints = self.make_output_directory() / "journal.jsonl", []

            def follow_journal(driver: int) -> None:
                journal.touch()
                process_tree, done = [], 0
                with journal.open("rb") as file, contextlib.suppress(OSError):
                    while done < cases and Path(f"/proc/{driver}/exe").exists():
                        time.sleep(0.002)
                        if (at := (text := file.read()).rfind(b'"job":')) >= 0:
                            process_tree = process_tree or [driver, *find_descendants(driver)]
                            with contextlib.suppress(ValueError):  # The line is incomplete.
                                done = int(text[at + 6 :].partition(b",")[0]) + 1
                                checkpoints.append(
                                    (done, time.perf_counter(), read_main_thread_cpu_seconds(process_tree))
                                )

            cost = measure_command(
                *self.make_command(interface, cases), "--out", journal.parent, on_start=follow_journal
            )
            seen, seconds, cpu_seconds = (
                last - first for first, last in zip(checkpoints[0], checkpoints[-1], strict=True)
            )
            return Cost(seconds * cases / seen, cpu_seconds * cases / seen, cost.tree_mib, cost.root_mib, False)

        return measure_cost

    def get_saved_run(self, cases: int) -> Path:
        out = self.directory / f"saved-{cases}"
        if not out.exists():
            read_command_output(*self.make_command("command line", cases), "--out", out)
        return out

    def measure_resume(self, cases: int) -> Cost:
        """Measure --resume on a journal that lacks only its last row."""
        out = self.make_output_directory()
        lines = (self.get_saved_run(cases) / "journal.jsonl").read_text().splitlines(keepends=True)
        (out / "journal.jsonl").write_text("".join(lines[:-2]))
        return measure_command(*self.make_command("command line", cases), "--out", out, "--resume")

    def copy_history(self, cases: int, runs: int = HISTORY_RUN_COUNT) -> Path:
        """Return a copy of a history with `runs` runs, which the caller may modify."""
        file = self.directory / f"history-{cases}-{runs}.db"
        if not file.exists():
            read_command_output(KERNELGATE, "history", file, "add", self.get_saved_run(cases))
            extend_history(file, 1, runs)
        return Path(shutil.copy(file, self.directory / "history.db"))

    def measure_two_builds(self, cases: int) -> Cost:
        arguments = self.make_command("command line", cases)
        # Exit code 1 is accepted because noise may mark a row as slower.
        return measure_command(
            *arguments, "--baseline-suite", arguments[-1], "--benchmark_repetitions", 1, exits=(0, 1)
        )

    def write_model(self, cases: int) -> Path:
        return self.write_file("model.py", MODEL.format(sizes=self.get_sizes(cases)))

    def make_python_measurement(self, feature: str) -> Measure:
        def measure_cost(cases: int) -> Cost:
            with tempfile.TemporaryFile() as output:
                arguments = [BENCH_DIRECTORY / "breadth_calls.py", feature, cases, self.elements, self.device]
                cost = measure_command(sys.executable, *arguments, output=output)
                output.seek(0)
                seconds, cpu_seconds = map(float, output.read().split()[-2:])
            return Cost(seconds, cpu_seconds, cost.tree_mib, cost.root_mib, has_start_up=False)

        return measure_cost

    @functools.cached_property
    def service(self) -> Service:
        sandbox_flags = [] if self.confined else ["--no-sandbox"]
        service = Service(KERNELGATE, self.directory / "state", "--device", self.device, *NO_QUOTAS, *sandbox_flags)
        service.start_server(wait=False)
        self.exit_stack.callback(service.stop_server)
        service.wait_until_ready()
        # Use up the pre-started workers, so that measurements start in the steady state.
        for _ in range(4):
            service.run_evaluation(make_request_body(performance=QUICK_OPTIONS))
        return service

    def make_http_measurement(self, route: str, check: str, **fields: Any) -> Measure:
        def evaluate_request(cases: int) -> None:
            # A new seed per request prevents hits in the baseline cache.
            resource = self.service.run_evaluation(
                make_request_body(sizes=self.get_sizes(cases), seed=next(self.seeds), **fields), route
            )
            slot = resource["result"][check]
            # On a GPU this candidate is reported as a decoy, because it calls torch's kernels, but passes every case.
            if slot["status"] != "succeeded" or slot["data"].get("passed_cases", cases) != cases:
                raise RuntimeError(json.dumps(resource["result"])[:1500])
            if slot["data"].get("trace_url"):
                self.service.get_evaluation(resource, "/trace")

        def measure_cost(cases: int) -> Cost:
            server = self.service.process.pid
            # A worker is replaced after it replies, and a request can finish before earlier replacements reach their
            # full memory. Each measurement therefore starts and ends with an idle server.
            wait_until_idle(server)
            with monitor_processes(server, find_descendants(server)) as cost:
                start_time = time.perf_counter()
                for start in range(0, cases, SHAPE_COUNT):
                    evaluate_request(min(SHAPE_COUNT, cases - start))
                seconds = time.perf_counter() - start_time
                wait_until_idle(server)
            return dataclasses.replace(cost, seconds=seconds, has_start_up=False)

        return measure_cost


def make_measurements(bench: Bench) -> dict[str, dict[str, Measure]]:
    """Return the measurements, keyed by feature and then by interface."""

    def make_native_measurements(*options: object, **run_options: Any) -> dict[str, Measure]:
        return {
            name: bench.make_run_measurement(name, *options, **run_options) for name in ("executable", "command line")
        }

    def make_command_measurements(*options: object, **run_options: Any) -> dict[str, Measure]:
        hosted = {
            name: bench.make_run_measurement(name, *options, **run_options)
            for name in ("Python suite", "problem files")
        }
        return make_native_measurements(*options, **run_options) | hosted

    def make_cli_measurement(arguments: Callable[[int], list[object]]) -> dict[str, Measure]:
        return {"command line": lambda cases: measure_command(KERNELGATE, *arguments(cases))}

    def make_report_measurement(format_name: str) -> dict[str, Measure]:
        return make_cli_measurement(lambda cases: ["report", bench.get_saved_run(cases), "--format", format_name])

    def make_history_measurement(*arguments: object) -> dict[str, Measure]:
        return make_cli_measurement(lambda cases: ["history", bench.copy_history(cases), *arguments])

    def measure_recorded_run(cases: int) -> Cost:
        return bench.make_run_measurement(
            "command line", "--history", bench.copy_history(cases), "--threshold", "1e9%", out=True
        )(cases)

    def make_model_measurement(subcommand: str, *options: object) -> dict[str, Measure]:
        quick = ["--device", bench.device, "--warmup", 1, "--repeats", 4, "--cache", "warm"]
        return make_cli_measurement(
            lambda cases: [
                subcommand,
                bench.write_model(cases),
                *quick,
                *options,
                "--out",
                bench.make_output_directory(),
            ]
        )

    # The service does not time a decoy, so on a GPU only the reference is timed.
    timed = {"performance": QUICK_OPTIONS} | ({} if bench.device == "cpu" else {"candidate": None})
    return {
        "steady": {
            name: bench.make_steady_measurement(name) for name in ("executable", "command line", "Python suite")
        },
        "list": make_command_measurements(subcommand="list"),
        "gate": make_command_measurements("--checks", "correctness")
        | {
            "Python": bench.make_python_measurement("gate"),
            "HTTP": bench.make_http_measurement("/verify", "correctness"),
        },
        "timing": make_command_measurements()
        | {
            "Python": bench.make_python_measurement("timing"),
            "HTTP": bench.make_http_measurement("/benchmark", "performance", **timed),
        },
        "profile": make_command_measurements("--checks", "profile", out=True)
        | {
            "Python": bench.make_python_measurement("profile"),
            "HTTP": bench.make_http_measurement("/profile", "profile", profile={"mode": "trace"}),
        },
        "stress": make_command_measurements("--checks", "correctness", "--stress")
        | {"Python": bench.make_python_measurement("stress")},
        "backward": {"Python": bench.make_python_measurement("backward")},
        "isolate": {"Python": bench.make_python_measurement("isolate")},
        "out": make_native_measurements(out=True) | {"Python": bench.make_python_measurement("out")},
        "benchmark filter": make_native_measurements("--benchmark_filter=n:[0-9]", "--benchmark_list_tests"),
        "benchmark json": make_native_measurements("--benchmark_format=json"),
        "two builds": {"command line": bench.measure_two_builds},
        "resume": {"command line": bench.measure_resume},
        **{f"report {format_name}": make_report_measurement(format_name) for format_name in FORMATS},
        "compare": make_cli_measurement(
            lambda cases: ["compare", *[bench.get_saved_run(cases)] * 2, "--out", bench.make_output_directory()]
        ),
        "history run": {"command line": measure_recorded_run},
        "history add": make_cli_measurement(
            lambda cases: ["history", bench.copy_history(cases), "add", bench.get_saved_run(cases)]
        ),
        "history show": make_history_measurement("show"),
        "history html": make_history_measurement("show", "--format", "html"),
        "history changes": make_history_measurement("changes"),
        "history years": make_cli_measurement(
            lambda runs: ["history", bench.copy_history(SHAPE_COUNT, runs), "changes"]
        ),
        "runtimes": make_cli_measurement(lambda cases: ["runtimes"]),
        "convert": make_model_measurement("convert", "--no-timing")
        | {"Python": bench.make_python_measurement("convert")},
        "matrix": make_model_measurement("matrix", "--runtimes", "eager", "--precisions", "fp32", "bf16"),
    }
