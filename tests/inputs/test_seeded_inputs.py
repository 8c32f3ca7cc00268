"""A seed gives the same inputs as in release 0.1.0, so that `kernelgate replay` reproduces stored results."""

import json

import torch

import kernelgate as kg

SUITE = """
import json, os, torch
import kernelgate as kg

(kg.op("record_inputs").input("x", ["n"]).input("ids", ["n"]).dtype(torch.int32)
   .input("table", ["n"]).dtype(torch.int64).constant()
   .input("seed", []).dtype(torch.int64).factory(lambda call: torch.tensor(call.seed))
   .axis("scale", 0.1).axis("epsilon", 1e-20).axis("limit", 3.0).axis("causal", True).axis("mode", "fast")
   .axis("accumulator", torch.float64).output("out", ["n"]))

kg.reference("record_inputs")(lambda x, ids, table, seed: x + 1)

@kg.kernel("record_inputs")
def recorder(x, ids, table, seed):
    with open(os.environ["RECORD_PATH"], "a") as file:
        print(json.dumps([seed.item(), ids[:2].tolist(), table[:2].tolist(), x[:2].tolist()]), file=file)
    return x + 1
"""

CONFIG = "seed: 7\nops: {record_inputs: {dtype: bfloat16, axes: {n: 64}}}"

# For the trials 0, large:0, small:0, 1 and 2: the factory's seed, and the first elements of `ids`, `table` and `x`.
EXPECTED_TRIALS = [
    [208978349345566392, [-847, -88], [389, -235], [1.609375, 1.96875]],
    [1128383864675746328, [721, -454], [389, -235], [-28.875, 20.375]],
    [1128383864675746328, [721, -454], [389, -235], [-0.000881195068359375, 0.000621795654296875]],
    [210432432998151032, [-243, 908], [389, -235], [1.3125, 1.421875]],
    [8598275469735678775, [702, 448], [389, -235], [0.62890625, 3.53125]],
]
EXPECTED_API_INPUTS = [[156, -148, -353], [-502, -668, -92], [-344, 479, -68]]


def remove_duplicates(records):
    return [record for index, record in enumerate(records) if record not in records[:index]]


def test_declared_inputs_match_golden_values(kernelgate, tmp_path):
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "config.yaml").write_text(CONFIG)
    record_path = tmp_path / "inputs.jsonl"
    options = ("--suite", "suite.py", "--device", "cpu", "--checks", "correctness")
    kernelgate("run", "config.yaml", *options, cwd=tmp_path, env={"RECORD_PATH": str(record_path)}, exit=0)
    trials = remove_duplicates([json.loads(line) for line in record_path.read_text().splitlines()])
    assert [*trials[:3], *trials[-2:]] == EXPECTED_TRIALS


def test_python_api_inputs_match_golden_values():

    records = []

    def record_input(x):
        records.append(x[:3].tolist())
        return x + 1

    kg.check(lambda x: x + 1, record_input, inputs=[kg.random((64,), torch.int32)], device="cpu", seed=7)
    assert remove_duplicates(records) == EXPECTED_API_INPUTS
