"""The Python-hosted worker: `python -m kernelgate._worker --kernelgate-worker CONFIG_JSON`.

This process imports torch once and never initializes CUDA, so each child that it forks starts quickly.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
from typing import Any

import torch

from .. import _core, runtimes
from .._api.adapted_suite import AdaptedSuite, adapt_suites
from .._api.results import get_python_environment
from .._base.definitions import Suite
from .._suites.suite_file import load_suite_file
from ..runtimes._suite import make_runtime_suite

_suite_environment: dict[str, Any] = {}


def load_suites(config_json: str, device: str) -> list[AdaptedSuite]:
    config = json.loads(config_json)
    python_config = config.get("python") or {}
    if device == "cuda":
        torch.cuda.init()  # Lazy initialization seeds the generators, which must not happen inside a trial.
    suites: list[Suite] = [load_suite_file(path) for path in config["suites"] if path.endswith(".py")]
    if "problem" in python_config:
        suites.append(importlib.import_module("kernelgate.problems").load_problem(python_config["problem"], device))
    if "call" in python_config:
        suites.append(importlib.import_module("kernelgate._api.isolation").load_request_suite(python_config["call"]))
    if "runtimes" in python_config:
        suites.append(make_runtime_suite(python_config["runtimes"], device))
    for suite in suites:
        _suite_environment.update(suite.environment)
    return adapt_suites(suites)


def describe_environment(device: str) -> str:
    return json.dumps({**get_python_environment(), "runtimes": runtimes.available(device), **_suite_environment})


def call_function(function: str, argument_json: str) -> str:
    """Call "package.module:name" with the decoded `argument_json`, and return its result as JSON text."""
    module, _, name = function.partition(":")
    return json.dumps(getattr(importlib.import_module(module), name)(json.loads(argument_json)), allow_nan=False)


def main(arguments: list[str]) -> int:
    if len(arguments) != 2 or arguments[0] != "--kernelgate-worker":
        print("This is kernelgate's worker. Use `kernelgate run`, which starts it.", file=sys.stderr)
        return 2
    if importlib.util.find_spec("triton"):
        importlib.import_module("triton.language")
    # A child exits without finalizing Python, so buffered output of its kernels would be lost.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    return _core.serve_worker(arguments[1], load_suites, describe_environment, call_function)
