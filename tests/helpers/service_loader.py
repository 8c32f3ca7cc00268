"""Imports tools/bench/service_support.py, which starts servers for both the benchmarks and the tests."""

import importlib.util
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    "service_support", Path(__file__).parents[2] / "tools/bench/service_support.py"
)
support = sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(support)
