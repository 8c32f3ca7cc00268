"""Runs the gate on the labelled mutants of a kernel."""

import functools
from typing import Any

from isolated_tasks import Failure
from mutation_labels import Labels, Workload
from mutation_mutants import Mutant, apply_mutant
from mutation_oracle import DIFFERENT, EQUIVALENT
from mutation_report import KernelResult
from real_kernels_gate import Judgement, check_unmutated, run_gate


def check_mutant(seed: int, declarations: dict[str, Any], workload: Workload, mutant: Mutant) -> Judgement:
    with apply_mutant(workload.kernel, mutant) as candidate:
        return run_gate(workload.kernel, candidate, workload.device, seed, declarations)


def judge_kernel(workload: Workload, labels: Labels, seed: int, includes_equivalent: bool) -> KernelResult:
    """Mutants get the declarations that the unmutated kernel needs, and are skipped if the gate rejects it."""
    unmutated = check_unmutated(workload.kernel, workload.device, seed)
    selected = (DIFFERENT, EQUIVALENT) if includes_equivalent else (DIFFERENT,)
    mutants = [item.mutant for item in labels.mutants if item.label in selected and unmutated.verdict == "correct"]
    check = functools.partial(check_mutant, seed, unmutated.declarations)
    judgements = [
        Judgement(*result, unmutated.declarations) if isinstance(result, Failure) else result
        for result in workload.map_mutants(check, mutants)
    ]
    return KernelResult(workload.name, labels, unmutated, dict(zip(mutants, judgements, strict=True)))
