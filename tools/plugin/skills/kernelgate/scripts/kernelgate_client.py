#!/usr/bin/env python3
"""Sends a problem and a candidate kernel to a kernelgate service, and prints the result as one line of JSON.

Exit codes: 0 passed or still pending, 1 the candidate is wrong, 2 no verdict, 130 interrupted.
Needs only Python 3.10. Files are read as data and never run.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import math
import os
import queue
import re
import secrets
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote, urlsplit

VERSION = "0.1.0"

JsonObject = dict[str, Any]

CHECKS = ("compile", "correctness", "performance", "profile")
PENDING = ("queued", "running")
TERMINAL = ("completed", "failed", "timed_out")
METRIC_GROUPS = (
    *("PipeUtilization", "ArithmeticUtilization", "Memory", "MemoryL0", "MemoryUB", "L2Cache"),
    "ResourceConflictRatio",
)
ROUTES = {"verify": "/verify", "benchmark": "/benchmark", "profile": "/profile", "evaluate": "/evaluations"}
CHECK_BY_COMMAND = {"verify": "correctness", "benchmark": "performance", "profile": "profile"}
EVALUATION_ID = r"ev_[0-9a-f]{32}"
MAX_REQUEST_BYTES = 4 << 20
MAX_REPLY_BYTES = 64 << 20
REQUEST_TIMEOUT_SECONDS = 30
RETRY_DELAYS_SECONDS = (0.1, 0.2)
RETRIED_STATUSES = (429, 502, 503, 504)


class ClientError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def require_condition(condition: object, code: str, message: str) -> None:
    if not condition:
        raise ClientError(code, message)


# Command-line parsing


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ClientError("INVALID_ARGUMENT", message)


def make_argument_parser(
    convert: Callable[[str], Any], is_valid: Callable[[Any], object], expected: str
) -> Callable[[str], Any]:
    def parse_value(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if is_valid(value := convert(text)):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse_value


def make_integer_parser(minimum: int, maximum: int) -> Callable[[str], Any]:
    return make_argument_parser(
        int, lambda number: minimum <= number <= maximum, f"an integer from {minimum} to {maximum}"
    )


def make_pattern_parser(pattern: str, expected: str) -> Callable[[str], Any]:
    return make_argument_parser(str, re.compile(pattern).fullmatch, expected)


parse_seconds = make_argument_parser(float, lambda number: 0 < number < math.inf, "a positive number of seconds")
parse_evaluation_id = make_pattern_parser(EVALUATION_ID, "ev_ and 32 hex digits")
parse_indices = make_argument_parser(
    lambda text: sorted(map(int, text.split(","))),
    lambda numbers: numbers[0] >= 0 and len(set(numbers)) == len(numbers) <= 128,
    "1 to 128 different indices, as in 0,3",
)


def add_submission_flags(parser: argparse.ArgumentParser, command: str) -> None:
    """Add the flags of `command`. A `dest` of the form "body.PATH" sets the request field PATH."""
    add = parser.add_argument

    def add_body_flag(flag: str, field_path: str, summary: str, *aliases: str, **options: Any) -> None:
        if "type" in options:
            options.setdefault("metavar", field_path.rpartition(".")[2].upper())
        add(flag, *aliases, dest=f"body.{field_path}", help=summary, **options)

    add("--definition", required=True, metavar="FILE", help="the problem, a JSON object")
    add("--workloads", required=True, metavar="FILE", help="its cases, as JSON lines or a JSON array")
    add("--triton", metavar="FILE", help="the candidate, which defines run()")
    add("--triton-only", action="store_true", help="do not send the reference; the candidate is not verified")
    add("--custom-inputs", metavar="FILE", help="the source that makes inputs of type custom")
    add(
        "--idempotency-key",
        type=make_pattern_parser(r"[!-~]{1,128}", "1 to 128 visible ASCII characters"),
        metavar="KEY",
    )
    add(
        "--session-id",
        type=make_pattern_parser(r"[A-Za-z0-9._:-]{1,128}", "1 to 128 letters, digits or ._:-"),
        metavar="ID",
    )
    add_body_flag("--seed", "seed", "default 200", type=make_integer_parser(0, 2**32 - 1), default=200)
    add_body_flag(
        "--deadline-seconds",
        "deadline_seconds",
        "time limit, including the time in the queue",
        type=make_integer_parser(10, 3600),
    )
    add_body_flag("--label", "labels", "required worker label, such as sm_90; repeatable", type=str, action="append")
    if command == "evaluate":
        add_body_flag("--checks", "checks", "default: as benchmark", nargs="+", choices=CHECKS)
        for check in CHECK_BY_COMMAND.values():
            add_body_flag(f"--{check}-cases", f"{check}.case_indices", "case indices, such as 0,3", type=parse_indices)
    else:
        add_body_flag(
            "--case-indices",
            f"{CHECK_BY_COMMAND[command]}.case_indices",
            "case indices, such as 0,3",
            type=parse_indices,
        )
    if command != "profile":
        add_body_flag("--stop-on", "correctness.stop_on", "default complete", choices=("complete", "first_failure"))
        add_body_flag(
            "--correctness-from", "correctness_from", "reuse this evaluation's verdict", type=parse_evaluation_id
        )
    if command in ("benchmark", "evaluate"):
        add_body_flag("--warmup", "performance.warmup", "calls before timing", type=make_integer_parser(0, 100))
        add_body_flag("--repeats", "performance.repeats", "timed calls", type=make_integer_parser(1, 1000))
        add_body_flag(
            "--measurement-method", "performance.method", "timing method", "--method", choices=("event", "profiler")
        )
        cache = parser.add_mutually_exclusive_group()
        cache.add_argument("--use-baseline-cache", action="store_true", help="the default")
        cache.add_argument(
            "--no-baseline-cache",
            dest="body.performance.use_baseline_cache",
            action="store_const",
            const=False,
            help="always time the reference",
        )
    if command in ("profile", "evaluate"):
        add_body_flag("--profile-mode", "profile.mode", "default op", choices=("op", "deep", "trace"))
        add_body_flag("--metric-groups", "profile.metric_groups", "for mode deep", nargs="+", choices=METRIC_GROUPS)
        add_body_flag(
            "--max-kernels-per-case", "profile.max_kernels_per_case", "default 200", type=make_integer_parser(1, 1000)
        )
        add_body_flag("--no-per-core", "profile.include_per_core", "for mode deep", action="store_const", const=False)


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    root_parser = Parser(
        description=__doc__, allow_abbrev=False, epilog="--version or -V, alone, prints the client's version."
    )
    root_parser.set_defaults(
        id=None, idempotency_key=None, session_id=None, save_handle=None, no_wait=False, wait_for=None
    )
    commands = root_parser.add_subparsers(dest="command", required=True)
    for command, summary in {
        "verify": "check the candidate against the reference",
        "benchmark": "verify the candidate, then time it",
        "profile": "list the kernels that it launches, with their counters",
        "evaluate": "run several checks at once",
        "get": "wait for an evaluation's result",
        "progress": "show the checks that have finished",
        "trace": "download a profile's Chrome trace",
        "version": "show the client's and the service's versions",
    }.items():
        parser = commands.add_parser(command, help=summary, description=summary, allow_abbrev=False)
        add = parser.add_argument
        for flag, variable in (("--url", "EVALUATION_URL"), ("--capability-file", "EVALUATION_CAPABILITY_FILE")):
            add(flag, default=os.environ.get(variable), help=f"default ${variable}")
        add("--timeout", type=parse_seconds, default=30 if command == "version" else 3660, help="total time limit")
        if command in ROUTES:
            add_submission_flags(parser, command)
        elif command != "version":
            add("id", type=parse_evaluation_id)
        if command == "trace":
            add("--out", required=True, metavar="FILE")
        elif command != "version":
            add("--poll-interval", type=parse_seconds, default=1, metavar="SECONDS")
            add("--save-handle", metavar="FILE", help="save the evaluation's ID and idempotency key")
            waiting = parser.add_mutually_exclusive_group()
            waiting.add_argument("--no-wait", action="store_true", help="print the first reply")
            if command != "progress":
                waiting.add_argument("--wait-for", choices=CHECKS, help="print a snapshot once this check is done")
    return root_parser.parse_args(argv)


# Request encoding


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_REQUEST_BYTES + 1)
        require_condition(
            len(content) <= MAX_REQUEST_BYTES, "INVALID_INPUT", f"{path}: exceeds the request size limit of 4 MiB"
        )
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ClientError("INVALID_INPUT", f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ClientError("INVALID_INPUT", f"{path}: not UTF-8; save it in that encoding") from None


def parse_json(text: str | bytes, code: str, source: str) -> Any:
    def parse_finite_float(word: str) -> float:
        require_condition(math.isfinite(float(word)), code, f"{source}: {word} is not a finite number")
        return float(word)

    try:
        return json.loads(text, parse_float=parse_finite_float, parse_constant=parse_finite_float)
    except (ValueError, RecursionError) as error:
        raise ClientError(code, f"{source}: not JSON: {error}") from None


def read_workloads(path: str) -> list[JsonObject]:
    text = read_text(path)
    if text.lstrip().startswith("["):
        entries = parse_json(text, "INVALID_JSON", path)
    else:
        lines = enumerate(re.split(r"\r\n?|\n", text), 1)
        entries = [parse_json(line, "INVALID_JSON", f"{path}:{number}") for number, line in lines if line.strip()]
    require_condition(entries, "INVALID_INPUT", f"{path}: contains no workloads")
    workloads = []
    for index, entry in enumerate(entries):
        is_wrapped = isinstance(entry, dict) and "inputs" not in entry
        workload = entry.get("workload") if is_wrapped else entry
        has_inputs = isinstance(workload, dict) and isinstance(workload.get("inputs"), dict)
        require_condition(has_inputs, "INVALID_INPUT", f'{path}: workload {index} needs an "inputs" object')
        workloads.append(workload)
    return workloads


def read_problem(arguments: argparse.Namespace) -> JsonObject:
    definition = parse_json(read_text(arguments.definition), "INVALID_JSON", arguments.definition)
    require_condition(isinstance(definition, dict), "INVALID_INPUT", f"{arguments.definition}: expected a JSON object")
    body: JsonObject = {"definition": definition, "workloads": read_workloads(arguments.workloads)}
    for key, path in (("triton_code", arguments.triton), ("custom_inputs_code", arguments.custom_inputs)):
        if path is not None:
            body[key] = read_text(path)
            require_condition(body[key].strip(), "INVALID_INPUT", f"{path}: is blank")
    reference = definition.get("reference")
    if arguments.triton_only:
        require_condition(arguments.triton, "INVALID_ARGUMENT", "--triton-only needs --triton")
        definition.pop("reference", None)
    inputs = [value for workload in body["workloads"] for value in workload["inputs"].values()]
    if any(isinstance(value, dict) and value.get("type") == "custom" for value in inputs):
        require_condition(
            definition.get("custom_inputs_entrypoint"),
            "INVALID_INPUT",
            "custom inputs need the definition's custom_inputs_entrypoint",
        )
        require_condition(reference or arguments.custom_inputs, "INVALID_INPUT", "custom inputs need --custom-inputs")
        if arguments.triton_only:
            body.setdefault("custom_inputs_code", reference)
    return body


def encode_request_body(arguments: argparse.Namespace) -> bytes:
    body = read_problem(arguments)
    for name, value in vars(arguments).items():
        if name.startswith("body.") and value is not None:
            group, _, key = name.removeprefix("body.").rpartition(".")
            (body.setdefault(group, {}) if group else body)[key] = value

    source_count = bool(body["definition"].get("reference")) + ("triton_code" in body)
    require_condition(source_count, "INVALID_INPUT", "nothing to run: give --triton, or a definition with a reference")
    default_checks = ["correctness", "performance"] if source_count == 2 else ["performance"]
    checks = (
        [CHECK_BY_COMMAND[arguments.command]]
        if arguments.command in ("verify", "profile")
        else body.get("checks", default_checks)
    )
    require_condition(len(set(checks)) == len(checks), "INVALID_ARGUMENT", "--checks names a check twice")
    require_condition(
        source_count == 2 or "correctness" not in checks,
        "INVALID_INPUT",
        "correctness needs both --triton and the definition's reference",
    )
    require_condition(
        arguments.wait_for in (None, *checks), "INVALID_ARGUMENT", "--wait-for names a check that is not submitted"
    )
    try:
        encoded = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError:
        raise ClientError("INVALID_INPUT", "an input contains an unpaired UTF-16 surrogate") from None
    require_condition(len(encoded) <= MAX_REQUEST_BYTES, "INVALID_INPUT", "the request is larger than 4 MiB")
    return encoded


# Reply validation


def require_in_reply(condition: object, what: str) -> None:
    require_condition(condition, "INVALID_RESPONSE", f"the service's reply lacks {what}")


def check_identity(reply: JsonObject, known_id: str | None) -> None:
    found = reply.get("evaluation_id")
    require_in_reply(isinstance(found, str) and re.fullmatch(EVALUATION_ID, found), "a valid evaluation_id")
    require_in_reply(known_id in (None, found), "this evaluation's id")
    require_in_reply(reply.get("state") in PENDING + TERMINAL, "a known state")


def check_version(reply: JsonObject) -> None:
    for key in ("service_version", "default_api_version"):
        require_in_reply(isinstance(reply.get(key), str), key)
    versions = reply.get("api_versions")
    require_in_reply(
        isinstance(versions, list) and versions and all(isinstance(each, str) for each in versions), "api_versions"
    )


def compute_exit_code(slots: JsonObject) -> int:
    checks = {name: slots[name] for name in CHECKS if slots.get(name) is not None}
    require_in_reply(checks and all(isinstance(check, dict) for check in checks.values()), "the checks")
    statuses = [check.get("status") for check in checks.values()]
    require_in_reply(
        all(status in ("succeeded", "failed", "timeout", "skipped") for status in statuses), "a known status"
    )
    data: JsonObject = {name: check.get("data") for name, check in checks.items() if check["status"] == "succeeded"}
    require_in_reply(all(isinstance(each, dict) for each in data.values()), "a check's data")
    if "failed" in statuses or "timeout" in statuses:
        return 2
    require_in_reply(data, "a check that ran")
    if "correctness" in data:
        require_in_reply(isinstance(data["correctness"].get("passed"), bool), "a verdict")
        if data["correctness"].get("outcome") == "incomplete":
            return 2
    if "compile" in data:
        require_in_reply(data["compile"].get("outcome") in ("compiled", "compile_error"), "the compile check's outcome")
    if any(each.get("correctness_verified") is False for each in data.values()):
        print("warning: measured without a check for correctness", file=sys.stderr)
    if any(each.get("passed") is False or each.get("outcome") == "compile_error" for each in data.values()):
        return 1
    return 2 if "skipped" in statuses else 0


def format_server_error(content: bytes) -> str:
    try:
        error = json.loads(content)["error"]
        return f" {error['code']}: {error['message']}"[:1000]
    except (ValueError, TypeError, KeyError, RecursionError):
        return ""  # Not the protocol's error object: for example, a proxy's HTML page.


def replace_file(path: str, content: bytes, code: str) -> None:
    """Write `content` to `path` atomically, with mode 0600. Raise ClientError with `code` on failure."""
    try:
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as directory:
            temporary_file = Path(directory, "draft")
            temporary_file.touch(0o600)
            temporary_file.write_bytes(content)
            temporary_file.replace(path)
    except OSError as error:
        raise ClientError(code, f"{path}: {error.strerror}") from None


# HTTP transport and commands


class Client:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.deadline = time.monotonic() + arguments.timeout
        self.token = ""
        require_condition(arguments.url, "INVALID_URL", "give --url, or set EVALUATION_URL")
        url = arguments.url.strip().rstrip("/")
        try:
            self.address = urlsplit(url)
            is_valid = self.address.scheme in ("http", "https") and self.address.hostname and self.address.port != 0
        except ValueError:
            is_valid = False
        is_valid = is_valid and "@" not in self.address.netloc and not re.search(r"[?#\x00-\x20]", url)
        require_condition(
            is_valid, "INVALID_URL", "expected http(s)://HOST[:PORT][/PATH], without credentials, query or fragment"
        )
        key = arguments.idempotency_key or (secrets.token_hex(16) if arguments.command in ROUTES else None)
        self.handle = {
            "url": url,
            "evaluation_id": arguments.id,
            "idempotency_key": key,
            "session_id": arguments.session_id,
        }

    def redact_token(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.redact_token(key): self.redact_token(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact_token(item) for item in value]
        return value.replace(self.token, "[REDACTED]") if isinstance(value, str) and self.token else value

    def read_token(self) -> None:
        path = self.arguments.capability_file
        require_condition(path, "INVALID_ARGUMENT", "give --capability-file, or set EVALUATION_CAPABILITY_FILE")
        token = read_text(path).strip()
        require_condition(
            re.fullmatch(r"[!-~]+", token), "INVALID_INPUT", f"{path}: expected one token of visible ASCII"
        )
        self.token = token

    def save_handle(self) -> None:
        if self.arguments.save_handle:
            line = json.dumps(self.redact_token(self.handle)) + "\n"
            replace_file(self.arguments.save_handle, line.encode(), "HANDLE_WRITE_FAILED")

    def get_remaining_seconds(self) -> float:
        remaining: float = self.deadline - time.monotonic()
        require_condition(
            remaining > 0,
            "CLIENT_TIMEOUT",
            f"--timeout of {self.arguments.timeout:g} s expired; the evaluation is not cancelled",
        )
        return remaining

    def send_request(self, route: str, body: bytes | None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/json"}
        if body is not None:
            headers |= {"Content-Type": "application/json", "Idempotency-Key": self.handle["idempotency_key"]}
            headers |= {"X-Session-ID": self.handle["session_id"]} if self.handle["session_id"] else {}
        connection_class = http.client.HTTPSConnection if self.address.scheme == "https" else http.client.HTTPConnection
        with contextlib.closing(connection_class(self.address.netloc, timeout=REQUEST_TIMEOUT_SECONDS)) as connection:
            path = quote(self.address.path, safe="/%:@") + route
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            content = response.read(MAX_REPLY_BYTES + 1)
            if response.length and len(content) <= MAX_REPLY_BYTES:
                raise http.client.IncompleteRead(content, response.length)
            return response.status, content

    def send_with_deadline(self, route: str, body: bytes | None) -> tuple[int, bytes] | Exception:
        """Send the request in a thread to limit its total time: a socket timeout restarts with each byte."""
        outcomes: queue.SimpleQueue[tuple[int, bytes] | Exception] = queue.SimpleQueue()

        def send_in_thread() -> None:
            try:
                outcomes.put(self.send_request(route, body))
            except (OSError, ValueError, http.client.HTTPException) as error:
                outcomes.put(error)

        limit = min(REQUEST_TIMEOUT_SECONDS, self.get_remaining_seconds())
        threading.Thread(target=send_in_thread, daemon=True).start()
        try:
            return outcomes.get(timeout=limit)
        except queue.Empty:
            self.get_remaining_seconds()
            return TimeoutError(f"no complete reply within {REQUEST_TIMEOUT_SECONDS} s")

    def fetch_bytes(self, route: str, body: bytes | None = None) -> bytes:
        outcome = self.send_with_deadline(route, body)
        for delay in RETRY_DELAYS_SECONDS:
            if isinstance(outcome, ssl.SSLCertVerificationError) or (
                isinstance(outcome, tuple) and outcome[0] not in RETRIED_STATUSES
            ):
                break
            time.sleep(delay)
            outcome = self.send_with_deadline(route, body)
        if isinstance(outcome, Exception):
            raise ClientError("TRANSPORT_ERROR", f"{self.handle['url']}: {outcome}")
        status, content = outcome
        require_condition(
            not 300 <= status < 400, "REDIRECT_REFUSED", f"HTTP {status}: redirects are not followed; correct the URL"
        )
        if status not in (200, 202):
            raise ClientError("HTTP_ERROR", f"HTTP {status}{format_server_error(content)}")
        require_condition(
            len(content) <= MAX_REPLY_BYTES, "INVALID_RESPONSE", "the service's reply is larger than 64 MiB"
        )
        return content

    def fetch_json(self, route: str, body: bytes | None = None) -> JsonObject:
        reply: JsonObject = parse_json(self.fetch_bytes(route, body), "INVALID_RESPONSE", "the service's reply")
        require_in_reply(isinstance(reply, dict), "a JSON object")
        return reply

    def make_evaluation_route(self, suffix: str = "") -> str:
        return f"/evaluations/{self.handle['evaluation_id']}{suffix}"

    def fetch_evaluation(self, route: str, body: bytes | None = None) -> JsonObject:
        reply = self.fetch_json(route, body)
        check_identity(reply, self.handle["evaluation_id"])
        self.handle["evaluation_id"] = reply["evaluation_id"]
        self.save_handle()
        require_in_reply(reply["state"] in PENDING or isinstance(reply.get("result"), dict), "a result")
        return reply

    def fetch_progress(self) -> JsonObject:
        reply = self.fetch_json(self.make_evaluation_route("/progress"))
        check_identity(reply, self.handle["evaluation_id"])
        require_in_reply(isinstance(reply.get("completed_checks"), dict), "completed_checks")
        for key in ("resource_revision", "progress_revision"):
            require_in_reply(type(reply.get(key)) is int and reply[key] >= 0, key)
        self.save_handle()
        return reply

    def submit_evaluation(self) -> JsonObject:
        body = encode_request_body(self.arguments)
        self.save_handle()
        # Long polling: most small evaluations finish within `wait_seconds`, which saves one poll interval.
        wait_seconds = (
            0 if self.arguments.no_wait or self.arguments.wait_for else int(min(3, self.get_remaining_seconds() / 2))
        )
        return self.fetch_evaluation(
            ROUTES[self.arguments.command] + (f"?wait_seconds={wait_seconds}" if wait_seconds else ""), body
        )

    def wait_for_result(self, reply: JsonObject) -> tuple[JsonObject, int]:
        check, shown = self.arguments.wait_for, None
        while reply["state"] in PENDING and not self.arguments.no_wait:
            if reply["state"] != shown:
                shown = reply["state"]
                print(f"{reply['evaluation_id']}: {shown}", file=sys.stderr)
            snapshot = self.fetch_progress() if check else None
            if snapshot is None or snapshot["state"] in PENDING:
                if snapshot and is_finished(slot := snapshot["completed_checks"].get(check)):
                    return snapshot, compute_exit_code({check: slot})
                time.sleep(min(self.arguments.poll_interval, self.get_remaining_seconds()))
            reply = self.fetch_evaluation(self.make_evaluation_route())
        if reply["state"] == "completed":
            return reply, compute_exit_code(reply["result"])
        return reply, 0 if reply["state"] in PENDING else 2

    def run_command(self) -> tuple[JsonObject, int]:
        self.read_token()
        command = self.arguments.command
        if command == "version":
            check_version(service := self.fetch_json("/version"))
            return {"client_version": VERSION, "service": service}, 0
        if command == "progress":
            return self.fetch_progress(), 0
        if command == "trace":
            replace_file(self.arguments.out, self.fetch_bytes(self.make_evaluation_route("/trace")), "INVALID_ARGUMENT")
            return {"evaluation_id": self.arguments.id, "trace": self.arguments.out}, 0
        return self.wait_for_result(
            self.fetch_evaluation(self.make_evaluation_route()) if command == "get" else self.submit_evaluation()
        )


def is_finished(slot: Any) -> bool:
    data = slot.get("data") if isinstance(slot, dict) else None
    return slot is not None and not (isinstance(data, dict) and data.get("complete") is False)


def main(argv: list[str]) -> int:
    client = None
    output: JsonObject = {"client_version": VERSION}
    code = 0
    try:
        if argv not in (["--version"], ["-V"]):
            client = Client(parse_arguments(argv))
            output, code = client.run_command()
    except (ClientError, KeyboardInterrupt) as caught:
        error = (
            caught if isinstance(caught, ClientError) else ClientError("INTERRUPTED", "the evaluation is not cancelled")
        )
        output = {"error": {"code": error.code, "message": str(error)}, **(client.handle if client else {})}
        code = 2 if error is caught else 130
    print(json.dumps(client.redact_token(output) if client else output, separators=(",", ":")))
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
