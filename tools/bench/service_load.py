"""Measures the service under process kills and under load."""

import collections
import contextlib
import http.client
import itertools
import random
import re
import signal
import sqlite3
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from service_support import RIGHT, TERMINAL, Service, find_descendants, make_request_body, wait_until

QUICK_OPTIONS = {"warmup": 1, "repeats": 4}
KILLS, CLIENTS, STORED, POLLS, EVALUATIONS = 50, 6, 100_000, 200, 1000


def _open_store(service: Service) -> "contextlib.closing[sqlite3.Connection]":
    return contextlib.closing(sqlite3.connect(service.state / "service.db", timeout=60))


def check_kill_recovery(service: Service) -> bool:
    """after 50 SIGKILLs of the server or a worker, each evaluation has finished once, and retries return its ID"""
    stop = threading.Event()
    body = make_request_body("import time\ntime.sleep(0.1)\n" + RIGHT, performance=QUICK_OPTIONS)
    ids: dict[str, set[str]] = collections.defaultdict(set)
    finished: dict[str, Any] = {}

    def submit_until_stopped(client: int) -> None:
        for key in (f"kills-{client}-{serial}" for serial in itertools.count()):
            while key not in finished:
                time.sleep(0.05)
                with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
                    resource = service.send_request(
                        "POST", "/benchmark?wait_seconds=2", body, {"Idempotency-Key": key}
                    ).json
                    if "evaluation_id" in resource:
                        ids[key].add(resource["evaluation_id"])
                    if resource.get("state") in TERMINAL:
                        finished[key] = resource
            if stop.is_set():
                return

    generator, kill_counts = random.Random(7), collections.Counter[str]()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(submit_until_stopped, client) for client in range(CLIENTS)]
        try:
            while kill_counts.total() < KILLS:
                # Wait for an evaluation to finish, so that no kill hits a server that is still starting.
                before = len(finished)
                wait_until(lambda before=before: len(finished) > before, 300)  # type: ignore[misc]
                time.sleep(generator.uniform(0, 0.3))
                if kill_counts.total() % 3 == 0:
                    service.stop_server(signal.SIGKILL)
                    service.start_server()
                    kill_counts["server"] += 1
                elif service.kill_worker_process(generator.choice(find_descendants(service.process.pid))):
                    kill_counts["worker"] += 1
        finally:
            stop.set()
        for client in clients:
            client.result()

    with _open_store(service) as store:
        stored = store.execute(
            "SELECT count(*), sum(finished = 0) FROM evaluations WHERE key LIKE 'kills-%'"
        ).fetchone()
    logged = collections.Counter(re.findall(r"(ev_\w+) of \w+: ", service.log.read_text()))
    unchanged = sum(service.get_evaluation(resource) == resource for resource in finished.values())
    outcomes = collections.Counter(map(_get_outcome, finished.values()))
    print(f"kills: {dict(kill_counts)}; {len(finished)} evaluations: {dict(outcomes)}")
    print(f"attempts: {dict(collections.Counter(resource['attempts'] for resource in finished.values()))}")
    print(f"stored {stored[0]}, unfinished {stored[1]}, unchanged since they ended {unchanged}")
    print(f"most IDs for one key: {max(map(len, ids.values()))}; most ends for one ID: {max(logged.values())}")
    once = stored == (len(finished), 0) and unchanged == len(finished) and max(logged.values()) == 1
    never_blamed = set(outcomes) <= {"correct", "WORKER_LOST", "SUSPECTED_POISON_CANDIDATE"}
    return once and never_blamed and all(len(found) == 1 for found in ids.values())


def _get_outcome(resource: Any) -> str:
    slots = [resource["result"][check] for check in ("correctness", "performance")]
    codes = [slot["error"]["code"] for slot in slots if slot["error"]]
    return str(codes[0] if codes else slots[0]["data"]["outcome"])


def _read_thread_count_and_mib(service: Service) -> tuple[int, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{service.process.pid}/status").read_text().splitlines())
    return int(status["Threads"]), int(status["VmRSS"].split()[0]) / 1024


def measure_latency(service: Service) -> bool:
    """with 200 long polls and 100,000 stored evaluations, /livez and GET answer within 20 ms at the 99th percentile"""
    model = service.run_evaluation(make_request_body(performance=QUICK_OPTIONS))["evaluation_id"]
    ids = [f"ev_{random.getrandbits(128):032x}" for _ in range(STORED)]
    with _open_store(service) as store, store:
        copy = "SELECT :id, caller, session, :id, state, created - 60000, deadline, finished, replace(record, id, :id)"
        rows = ({"id": one, "model": model} for one in ids)
        store.executemany(f"INSERT INTO evaluations {copy} FROM evaluations WHERE id = :model", rows)

    # This evaluation occupies the worker, so that the following ones stay queued.
    service.submit_evaluation(make_request_body("import time\ntime.sleep(1000)\n", deadline_seconds=30), "/verify")
    met = True
    with ThreadPoolExecutor(POLLS) as pool:
        body = make_request_body(deadline_seconds=25)
        polls = [pool.submit(service.submit_evaluation, body, "/verify?wait_seconds=60") for _ in range(POLLS)]
        with _open_store(service) as store:
            unfinished = "SELECT count(*) FROM evaluations WHERE finished = 0"
            wait_until(lambda: store.execute(unfinished).fetchone()[0] > POLLS, 20)
        for name, paths in ("/livez", ["/livez"] * 2000), ("GET", [f"/evaluations/{one}" for one in ids[:2000]]):
            times = []
            for path in paths:
                start = time.perf_counter()
                met &= service.send_request("GET", path).status == 200
                times.append(1e3 * (time.perf_counter() - start))
            p99 = statistics.quantiles(times, n=100)[-1]
            print(f"{name}: median {statistics.median(times):.2f} ms, 99th percentile {p99:.2f} ms, of {len(times)}")
            met &= p99 <= 20
        waiting = sum(not poll.done() for poll in polls)
        print(
            "{} polls still waiting; the server has {} threads and {:.0f} MiB".format(
                waiting, *_read_thread_count_and_mib(service)
            )
        )
        return met and waiting == POLLS and all(poll.result()["state"] in TERMINAL for poll in polls)


def measure_memory(service: Service) -> bool:
    """the server's memory stays constant over 1,000 evaluations"""
    sizes, correct = [], 0
    for index in range(1, EVALUATIONS + 1):
        # Each request has a new problem and a new candidate.
        correct += (
            _get_outcome(
                service.run_evaluation(make_request_body(f"{RIGHT}# {index}", [index], performance=QUICK_OPTIONS))
            )
            == "correct"
        )
        if index % 100 == 0:
            sizes.append(_read_thread_count_and_mib(service)[1])
            print(
                f"after {index}: {sizes[-1]:.1f} MiB, {len(find_descendants(service.process.pid))} processes",
                flush=True,
            )
    print(f"{correct} correct")
    # SQLite's two page caches may still be filling, to 2 MiB each.
    return correct == EVALUATIONS and max(sizes) - sizes[0] <= 4.5
