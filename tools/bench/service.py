#!/usr/bin/env python3
"""Measures the evaluation service, on a server that it starts on 127.0.0.1.

python tools/bench/service.py client turnaround      on a GPU
python tools/bench/service.py kills latency memory   anywhere
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import service_gpu
import service_load
from bench_support import KERNELGATE
from service_support import NO_QUOTAS, Service

PARTS = {
    "client": service_gpu.check_client_commands,
    "turnaround": service_gpu.measure_turnaround,
    "kills": service_load.check_kill_recovery,
    "latency": service_load.measure_latency,
    "memory": service_load.measure_memory,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=list(PARTS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-sandbox", action="store_true")
    options = parser.parse_args()
    missed = []
    with tempfile.TemporaryDirectory() as directory:
        sandbox_flags = ["--no-sandbox"] if options.no_sandbox else []
        service = Service(KERNELGATE, Path(directory, "state"), "--device", options.device, *NO_QUOTAS, *sandbox_flags)
        start = time.perf_counter()
        service.start_server()
        try:
            device = service.send_request("GET", "/version").json["workers"][0]["device"]
            print(f"{device}: the server was ready in {time.perf_counter() - start:.1f} s", flush=True)
            for part in options.parts:
                print(f"\n## {part}: {PARTS[part].__doc__}", flush=True)
                start = time.perf_counter()
                met = PARTS[part](service)
                print(f"{'met' if met else 'MISSED'}, in {time.perf_counter() - start:.1f} s", flush=True)
                missed += [] if met else [part]
        finally:
            service.stop_server()
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
