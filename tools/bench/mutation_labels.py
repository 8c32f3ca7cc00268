"""Computes and caches what does not depend on the gate: the mutants, the oracle's labels and the peers' verdicts."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mutation_oracle as oracle
import torch
from isolated_tasks import Failure, map_isolated
from mutation_mutants import Mutant, apply_mutant, get_source, measure_coverage, sample_mutants
from mutation_peers import PEERS, find_rejecting_peers
from real_kernels import Kernel, hash_values, load_kernels


class LabelledMutant(NamedTuple):
    mutant: Mutant
    label: str
    evidence: str
    rejecting_peers: list[str]


class Labels(NamedTuple):
    trial_count: int
    rejecting_peers: list[str]  # Of the unmutated kernel.
    mutants: list[LabelledMutant]


@functools.cache
def load_mutable_kernels(device: str) -> dict[str, Kernel]:
    """Each kernel is mutated in one of its dtypes, which a hash of its name selects."""
    kernels = [x.specialize(x.dtypes[hash_values(x.name) % len(x.dtypes)], device) for x in load_kernels(device)]
    return {kernel.name: kernel for kernel in kernels if kernel.targets}


@dataclasses.dataclass(frozen=True)
class Workload:
    """Identifies a kernel in a form that can be sent to a worker."""

    name: str
    device: str
    oracle_seed_count: int

    @property
    def kernel(self) -> Kernel:
        return load_mutable_kernels(self.device)[self.name]

    def map_mutants(self, function: Callable, mutants: Sequence[Mutant]) -> Iterator[Any]:
        """Yield `function(self, mutant)`. On the CPU, each mutant that can corrupt memory gets a new process."""
        timeout, batch_size = (20, 1 if self.kernel.uses_pointers else None) if self.device == "cpu" else (60, None)
        return map_isolated(functools.partial(function, self), mutants, self.device, timeout, batch_size)


@functools.lru_cache(maxsize=1)
def load_trials(workload: Workload) -> list[oracle.Trial]:
    return oracle.make_trials(workload.kernel, workload.device, workload.oracle_seed_count)


def run_oracle(workload: Workload, mutant: Mutant) -> tuple[str, str]:
    trials = load_trials(workload)
    with apply_mutant(workload.kernel, mutant) as candidate:
        return oracle.label_mutant(workload.kernel, candidate, trials)


def run_peers(workload: Workload, mutant: Mutant) -> list[str]:
    with apply_mutant(workload.kernel, mutant) as candidate:
        return find_rejecting_peers(workload.kernel, candidate, workload.device)


def compute_labels(workload: Workload, limit: int) -> Labels:
    kernel, trials = workload.kernel, load_trials(workload)
    label, evidence = oracle.label_mutant(kernel, kernel.candidate, trials)
    if label != oracle.EQUIVALENT:
        raise RuntimeError(f"the oracle labels the unmutated {kernel.name} as {label}: {evidence}")
    sample = list({trial.description: trial.tensors for trial in trials}.values())
    coverage = measure_coverage(kernel, lambda: [oracle.observe_call(kernel, kernel.candidate, x) for x in sample])
    mutants = sample_mutants(kernel, coverage, limit)
    labels = [
        (oracle.FAILING, result.verdict) if isinstance(result, Failure) else result
        for result in workload.map_mutants(run_oracle, mutants)
    ]
    different = [mutant for mutant, (label, _) in zip(mutants, labels, strict=True) if label == oracle.DIFFERENT]
    peers = {
        mutant: list(PEERS) if isinstance(result, Failure) else result
        for mutant, result in zip(different, workload.map_mutants(run_peers, different), strict=True)
    }
    return Labels(
        len(trials),
        find_rejecting_peers(kernel, kernel.candidate, workload.device),
        [LabelledMutant(mutant, *label, peers.get(mutant, [])) for mutant, label in zip(mutants, labels, strict=True)],
    )


def load_labels(workload: Workload, limit: int, cache_directory: Path) -> Labels:
    sources = [get_source(target) for target in workload.kernel.targets]
    key = hash_values(workload, limit, workload.kernel.inputs, sources, str(torch.__version__))
    path = cache_directory / f"{workload.name.replace('/', '-')}-{key:016x}.json"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_text(json.dumps(compute_labels(workload, limit)))
        path.with_suffix(".tmp").replace(path)
    trial_count, peers, mutants = json.loads(path.read_text())
    return Labels(trial_count, peers, [LabelledMutant(Mutant(*mutant), *fields) for mutant, *fields in mutants])
