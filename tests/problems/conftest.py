import copy
import json

import pytest

DEFINITION = {
    "name": "scale",
    "axes": {"rows": {"type": "var"}, "cols": {"type": "const", "value": 64}},
    "inputs": {"x": {"shape": ["rows", "cols"], "dtype": "float32"}, "k": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["rows", "cols"], "dtype": "float32"}},
    "reference": "def run(x, k):\n    return x * k\n",
}
WORKLOAD = {"uuid": "a", "axes": {"rows": 40}, "inputs": {"x": {"type": "random"}, "k": {"type": "scalar", "value": 3}}}


class Problem:
    """A small definition and its workloads, for a test to change and then load or run."""

    def __init__(self, directory):
        self.directory = directory
        self.definition, self.workload = copy.deepcopy((DEFINITION, WORKLOAD))
        self.workloads = [self.workload]
        self.files = {"definition": directory / "definition.json", "workloads": directory / "workloads.jsonl"}

    def write_file(self, name, content):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    def write_solution(self, name, sources, **spec):
        sources = [{"path": path, "content": text} for path, text in sources.items()]
        spec = {"entry_point": f"{sources[0]['path']}::run"} | spec
        return self.write_file(f"{name}.json", {"name": name, "definition": "scale", "spec": spec, "sources": sources})

    def save_files(self):
        self.write_file("definition.json", self.definition)
        self.write_file("workloads.jsonl", "".join(json.dumps(workload) + "\n" for workload in self.workloads))

    def load_saved_suite(self, **spec):
        from kernelgate import problems

        return problems.load_problem(self.files | spec, "cpu")

    def load_suite(self, **spec):
        self.save_files()
        return self.load_saved_suite(**spec)

    def make_trial(self, case=0, seed=1, axes=None, **spec):
        """One trial's arguments, by name."""
        import torch

        (op,) = self.load_suite(**spec).ops
        torch.manual_seed(seed)
        return {argument.name: argument for argument in op.make_inputs(case, axes or {}, torch.device("cpu"), seed)}

    def make_command(self, *candidates):
        self.save_files()
        options = [word for name, path in self.files.items() for word in (f"--{name}", path)]
        return ["run", *options, "--format", "json", *(word for path in candidates for word in ("--candidate", path))]


@pytest.fixture
def problem(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGATE_CACHE", str(tmp_path / "cache"))
    return Problem(tmp_path)
