"""Prints the results of mutation.py for one set of kernels."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from bench_support import print_table
from mutation_labels import LabelledMutant, Labels
from mutation_mutants import Mutant
from mutation_oracle import DEFAULT_VALUES, DIFFERENT, EQUIVALENT, FAILING
from mutation_peers import PEERS
from real_kernels_gate import REJECTIONS, Judgement

GATE = "kernelgate"


class KernelResult(NamedTuple):
    name: str
    labels: Labels
    unmutated: Judgement
    judgements: dict[Mutant, Judgement]

    def accepts_unmutated(self, judge: str) -> bool:
        return self.unmutated.verdict == "correct" if judge == GATE else judge not in self.labels.rejecting_peers

    def rejects_mutant(self, judge: str, item: LabelledMutant) -> bool:
        return self.judgements[item.mutant].verdict in REJECTIONS if judge == GATE else judge in item.rejecting_peers


def format_share(flags: Sequence[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.2%})" if flags else "-"


def select_mutants(results: list[KernelResult], judge: str, label: str) -> list[tuple[KernelResult, LabelledMutant]]:
    """A judge that rejects an unmutated kernel gets no credit for its mutants, so these are excluded."""
    accepted = [result for result in results if result.accepts_unmutated(judge)]
    return [(result, item) for result in accepted for item in result.labels.mutants if item.label == label]


def format_mutant(result: KernelResult, mutant: Mutant) -> str:
    return f"  {result.name}, {mutant.location}\n    - {mutant.original_line}\n    + {mutant.mutated_line}"


def print_counts(results: list[KernelResult]) -> None:
    counts = collections.Counter(item.label for result in results for item in result.labels.mutants)
    print(
        f"{len(results)} kernels, {counts.total()} oracle-labelled mutants: {counts[DIFFERENT]} different, "
        f"{counts[EQUIVALENT]} equivalent, {counts[FAILING]} that raise, crash or hang"
    )
    for result in results:
        if not any(item.label == DIFFERENT for item in result.labels.mutants):
            print(f"no mutant of {result.name} is different: check that it calls its mutation targets")
    rows = []
    for judge in (GATE, *PEERS):
        pairs = select_mutants(results, judge, DIFFERENT)
        subtle = [(result, item) for result, item in pairs if not item.evidence.startswith(DEFAULT_VALUES)]
        shares = [format_share([result.rejects_mutant(judge, item) for result, item in x]) for x in (pairs, subtle)]
        rows.append([judge, *shares, sum(not result.accepts_unmutated(judge) for result in results)])
    print_table(["judge", "rejected", "of those that default values miss", "excluded kernels"], rows)


def print_survivors(results: list[KernelResult]) -> None:
    for result in results:
        if not result.accepts_unmutated(GATE):
            print(
                f"excluded: the unmutated {result.name} is {result.unmutated.verdict}. {result.unmutated.detail[:300]}"
            )
    pairs = select_mutants(results, GATE, DIFFERENT)
    for kind in sorted({item.mutant.kind for _, item in pairs}):
        own = [(result, item) for result, item in pairs if item.mutant.kind == kind]
        survivors = [(result, item) for result, item in own if not result.rejects_mutant(GATE, item)]
        print(f"{kind}: {len(survivors)} of {len(own)} survive")
        for result, item in survivors:
            verdict = result.judgements[item.mutant].verdict
            print(f"{format_mutant(result, item.mutant)}\n    {verdict}, but exposed by {item.evidence}")


def print_rejected_equivalents(results: list[KernelResult], lists_mutants: bool) -> None:
    """Each of these is a false alarm of the gate, or a difference that the oracle missed."""
    pairs = select_mutants(results, GATE, EQUIVALENT)
    print(f"equivalent, but rejected: {format_share([result.rejects_mutant(GATE, item) for result, item in pairs])}")
    for result, item in pairs:
        if lists_mutants and result.rejects_mutant(GATE, item):
            print(f"{format_mutant(result, item.mutant)}\n    {result.judgements[item.mutant].detail[:300]}")
