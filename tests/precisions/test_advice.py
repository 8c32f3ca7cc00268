"""The advice, on synthetic cells."""

from kernelgate.precisions.advice import compute_advice
from kernelgate.precisions.cells import Cell, CellKey, make_cell

CASES = ["small", "large"]


def make_cells(runtime, precision, *speedups, error=1e-7, spread=1.01, **fields):
    """`fields` override those of each cell, even where `make_cell` would have dropped the times."""
    cells = []
    for case, speedup in zip(CASES, speedups, strict=True):
        row = {"verdict": "wrong"}
        if speedup:
            interval = {"value": speedup, "low": speedup / spread, "high": speedup * spread}
            row = {"verdict": "correct", "time_us": 10 / speedup, "speedup": interval}
        cell = make_cell(CellKey(case, runtime, precision), row, max_error=error, relative_error=error)
        cells.append(Cell(cell.to_dict() | fields))
    return cells


def get_advice(*candidates, **baseline_fields):
    baselines = make_cells("eager", "fp32", 1, 1, **baseline_fields)
    return compute_advice([*baselines, *(cell for cells in candidates for cell in cells)], CASES)


def test_advised_candidate_is_correct_in_every_case():
    advice = get_advice(make_cells("a", "fp16", 9, None), make_cells("b", "fp16", 0.8, 5))
    assert (advice.runtime, round(advice.speedup, 6)) == ("b", 2)
    assert "It is slower than eager fp32 on small (0.80×)." in advice.lines


def test_rejected_or_emulated_cell_is_never_advised():
    assert (
        get_advice(make_cells("a", "fp16", 9, 9, verdict="wrong"), make_cells("b", "fp8", 9, 9, emulated=True)).runtime
        == "eager"
    )


def test_speedup_within_noise_keeps_eager_fp32():
    assert get_advice(make_cells("a", "fp16", 1.3, 1.3, spread=1.4)).lines[0].startswith("Keep eager fp32")


def test_smaller_error_breaks_speedup_tie_and_slower_accurate_candidate_is_listed():
    candidates = (
        make_cells("a", "int8", 4, 4, error=0.01),
        make_cells("b", "fp16", 3.95, 3.95, error=4e-4),
        make_cells("c", "fp32", 2, 2),
    )
    advice = get_advice(*candidates)
    assert advice.runtime == "b"
    assert advice.lines[1:] == ["For less error, c fp32: 2.00× eager fp32, with errors up to 1e-07."]


def test_launch_bound_cell_is_ranked_by_host_time():
    candidates = make_cells("a", "fp16", 5, 5, host_us=40, launch_bound=True), make_cells("b", "fp16", 2, 2, host_us=4)
    advice = get_advice(*candidates, host_us=20, launch_bound=True)
    assert (advice.runtime, round(advice.speedup, 6)) == ("b", 4)
    assert advice.lines[-1].startswith("a fp16 is 5.00× on the device, but 0.50× with the host's time.")
    baseline_advice = get_advice(candidates[0], host_us=20, launch_bound=True)
    assert (baseline_advice.runtime, baseline_advice.lines[1:]) == ("eager", advice.lines[-1:])


def test_no_advice_without_correct_baseline():
    assert get_advice(make_cells("a", "fp16", 2, 2), verdict="invalid_problem").runtime is None
