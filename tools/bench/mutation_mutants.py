"""Samples the mutants of a kernel, and substitutes a mutant for the original function at run time."""

import ast
import collections
import contextlib
import inspect
import itertools
import linecache
import random
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import triton
from cuda_source import CudaSource
from mutation_operators import Site, find_sites
from mutation_tokens import find_token_sites
from real_kernels import IS_INTERPRETED, Function, Kernel, hash_values

Coverage = dict[str, set[int]]


class Mutant(NamedTuple):
    target_index: int
    kind: str
    location: str
    original_line: str
    mutated_line: str
    source: str


def find_function(target: Any) -> types.FunctionType:
    """Return the Python function inside decorators, Triton's wrappers and registered operators."""
    while isinstance(target, triton.KernelInterface):
        target = target.fn
    return inspect.unwrap(target)


def parse_target(target: Any) -> ast.FunctionDef:
    lines, first_line = inspect.getsourcelines(find_function(target))
    function = ast.parse(textwrap.dedent("".join(lines))).body[0]
    function.decorator_list = []
    return ast.increment_lineno(function, first_line - 1)


def get_source(target: Any) -> str:
    return target.source if isinstance(target, CudaSource) else ast.unparse(parse_target(target))


def list_sites(target: Any, coverage: Coverage) -> list[tuple[str, Site]]:
    """Return the name of the function with each of its sites."""
    if isinstance(target, CudaSource):
        return [(target.name, site) for site in find_token_sites(target)]
    function = parse_target(target)
    # A compiled Triton kernel executes no Python lines, so all of its statements are mutated.
    is_compiled = isinstance(target, triton.KernelInterface) and not IS_INTERPRETED
    lines = None if is_compiled else coverage[find_function(target).__code__.co_filename]
    return [(function.name, site) for site in find_sites(function, lines)]


def measure_coverage(kernel: Kernel, run: Callable[[], object]) -> Coverage:
    """Return the lines that `run` executes in the files of `kernel.targets`."""
    functions = [find_function(target) for target in kernel.targets if not isinstance(target, CudaSource)]
    coverage: Coverage = {function.__code__.co_filename: set() for function in functions}

    def trace_line(frame: types.FrameType, event: str, argument: object) -> Function | None:
        if (lines := coverage.get(frame.f_code.co_filename)) is None:
            return None
        lines.add(frame.f_lineno)
        return trace_line

    sys.settrace(trace_line)
    try:
        run()
    finally:
        sys.settrace(None)
    return coverage


def sample_mutants(kernel: Kernel, coverage: Coverage, limit: int) -> list[Mutant]:
    """Return up to `limit` distinct mutants. The operator kinds take turns, and their sites are in seeded order."""
    sites: dict[str, list[tuple[int, str, Site]]] = collections.defaultdict(list)
    seen_sources = set(map(get_source, kernel.targets))
    for index, target in enumerate(kernel.targets):
        for name, site in list_sites(target, coverage):
            sites[site.kind].append((index, name, site))
    generator, mutants = random.Random(hash_values(kernel.name)), []
    shuffled = [generator.sample(group, len(group)) for group in sites.values()]
    for index, name, site in filter(None, itertools.chain(*itertools.zip_longest(*shuffled))):
        source, original_line, mutated_line = site.render()
        if source not in seen_sources:
            seen_sources.add(source)
            mutants.append(Mutant(index, site.kind, f"{name}:{site.line}", original_line, mutated_line, source))
        if len(mutants) == limit:
            break
    return mutants


@contextlib.contextmanager
def apply_mutant(kernel: Kernel, mutant: Mutant) -> Iterator[Function]:
    """Yield the mutated `kernel.candidate`. `kernel.reference` still runs the original code."""
    target = kernel.targets[mutant.target_index]
    if isinstance(target, CudaSource):
        with mock.patch.object(target, "source", mutant.source):
            yield kernel.candidate
        return
    function, filename = find_function(target), f"<mutant {hash_values(mutant.source):x}>"
    # Triton reads a kernel's source through linecache.
    linecache.cache[filename] = (len(mutant.source), None, f"{mutant.source}\n".splitlines(keepends=True), filename)
    module_code = compile(mutant.source, filename, "exec")
    if isinstance(target, triton.KernelInterface):
        namespace: dict[str, Any] = {}
        exec(module_code, function.__globals__, namespace)
        while target.fn is not function:  # Keep the autotuner and the heuristics.
            target = target.fn
        with mock.patch.object(target, "run", triton.jit(namespace[function.__name__]).run):
            yield kernel.candidate
        return
    original_code, candidate = function.__code__, kernel.candidate
    mutated_code = next(x for x in module_code.co_consts if getattr(x, "co_name", "") == original_code.co_name)

    def call_mutant(*arguments: Any) -> Any:
        function.__code__ = mutated_code
        try:
            return candidate(*arguments)
        finally:
            function.__code__ = original_code

    yield call_mutant
