"""The `kernelgate runtimes` command."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import Any

from .precision import PRECISIONS
from .registry import find, names, why_unavailable


def _describe_runtime(name: str) -> dict[str, Any]:
    runtime = find(name)
    devices = {}
    for device in ("cpu", "cuda"):
        reasons = {precision: why_unavailable(name, device, None, precision) for precision in PRECISIONS}
        devices[device] = {
            "available": not reasons["fp32"],
            "reason": reasons["fp32"],
            "precisions": [precision for precision, reason in reasons.items() if not reason],
            "unavailable_precisions": {precision: reason for precision, reason in reasons.items() if reason},
        }
    capabilities = dataclasses.asdict(runtime.capabilities)
    return {"name": name, "description": runtime.description, "capabilities": capabilities, "devices": devices}


def _format_runtime(runtime: dict[str, Any]) -> list[str]:
    lines = [f"{runtime['name']}: {runtime['description']}"]
    for device, device_status in runtime["devices"].items():
        if not device_status["available"]:
            lines.append(f"  {device:<4}  unavailable: {device_status['reason']}")
            continue
        lines.append(f"  {device:<4}  {' '.join(device_status['precisions'])}")
        for precision, reason in device_status["unavailable_precisions"].items():
            if precision in runtime["capabilities"]["precisions"] and (device, precision) != ("cpu", "tf32"):
                lines.append(f"        no {precision}: {reason}")
    return lines


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kernelgate runtimes",
        description="Lists each runtime with the precisions that it supports on each device, or why it is unavailable.",
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    as_json = parser.parse_args(arguments).format == "json"
    runtimes = [_describe_runtime(name) for name in names()]
    if as_json:
        print(json.dumps({"format": 1, "runtimes": runtimes}, indent=2))
    else:
        print("\n".join(line for runtime in runtimes for line in _format_runtime(runtime)))
    return 0
