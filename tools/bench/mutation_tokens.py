"""Generates first-order mutants of a CUDA function by replacing tokens."""

import functools
import re
from collections.abc import Iterator

from cuda_source import CudaSource
from mutation_operators import Site

# The operator's kind, a pattern and its replacements. The patterns rely on clang-format's spaces around operators.
RULES = [
    ("arithmetic", r" \+(=?) ", [r" -\1 "]),
    ("arithmetic", r" - ", [" + "]),
    ("arithmetic", r" \* ", [" + "]),
    ("arithmetic", r" / ", [" % "]),
    ("arithmetic", r" % ", [" / "]),
    ("comparison", r" < ", [" <= "]),
    ("comparison", r" >= ", [" > "]),
    ("constant", r"(?<=[=:] )0\b", ["1"]),
    ("off by one", r" (<|>=) ([\w.]+)(?=[;) ])", [r" \1 \2 - 1"]),
    ("dropped term", r" \+ [\w.]+(?=[\];,)])", [""]),
    ("dropped term", r" \+= ", [" = "]),
    ("dropped mask", r" && [^?)]+(?= \?|\))", [""]),
    ("dropped mask", r"\bif \([^()]*\) (return;)?", [""]),
    ("dropped statement", r"__syncthreads\(\);", [""]),
    ("wrong variable", r"\bp\.[mk]\b", ["p.n"]),
    ("wrong variable", r"\bp\.n\b", ["p.m", "p.k"]),
    ("wrong dim", r"(?<=threadIdx)\.x", [".y"]),
]


def render_mutant(lines: list[str], index: int, mutated_line: str) -> tuple[str, str, str]:
    return "\n".join([*lines[:index], mutated_line, *lines[index + 1 :]]), lines[index].strip(), mutated_line.strip()


def find_token_sites(target: CudaSource) -> Iterator[Site]:
    lines = target.source.splitlines()
    for index, line in enumerate(lines[1:], 1):
        for kind, pattern, replacements in RULES:
            for match in re.finditer(pattern, line.split("//")[0]):
                for replacement in replacements:
                    mutated_line = line[: match.start()] + match.expand(replacement) + line[match.end() :]
                    render = functools.partial(render_mutant, lines, index, mutated_line)
                    yield Site(kind, target.first_line + index, render)
