"""Saves a PyTorch model for Triton Inference Server's Python backend. The saved model does not import kernelgate."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from pathlib import Path

import torch

from .._base.definitions import Function
from .plugin import Deployment
from .source import Source
from .stages import suppress_output
from .tf32 import wrap_with_tf32

_MODEL_FILE = '''\
"""A model for Triton Inference Server's Python backend. `load` also works without the server."""

import functools
import runpy
from pathlib import Path

import torch
from torch.export.passes import move_to_device_pass

DIRECTORY = Path(__file__).parent
RUNTIME = {runtime!r}
ALLOW_TF32 = {tf32!r}
INPUTS = {inputs!r}
OUTPUTS = {outputs!r}


def load_exported(device):
    module = move_to_device_pass(torch.export.load(DIRECTORY / "model.pt2"), device).module(check_guards=False)
    return torch.fx.GraphModule(module, module.graph)  # Drops the hooks that check each call's shapes.


def load(device):
    """Return a function from the input tensors to a tuple of outputs. Call it under `torch.no_grad()`."""
    model = load_exported(device)
    if RUNTIME == "triton":
        return functools.partial(runpy.run_path(str(DIRECTORY / "kernels.py"))["forward"], model)
    return torch.compile(model, dynamic=False) if RUNTIME == "compile" else model


class TritonPythonModel:
    def initialize(self, args):
        on_gpu = args["model_instance_kind"] == "GPU"
        self.device = torch.device("cuda", int(args["model_instance_device_id"])) if on_gpu else torch.device("cpu")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = ALLOW_TF32
        self.model = load(self.device)

    @torch.no_grad()
    def execute(self, requests):
        import triton_python_backend_utils as server

        responses = []
        for request in requests:
            inputs = (server.get_input_tensor_by_name(request, name) for name in INPUTS)
            results = self.model(*(torch.from_dlpack(tensor.to_dlpack()).to(self.device) for tensor in inputs))
            named = zip(OUTPUTS, results)
            tensors = [server.Tensor.from_dlpack(name, result.contiguous()) for name, result in named]
            responses.append(server.InferenceResponse(output_tensors=tensors))
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return responses
'''


def save_python_model(
    source: Source,
    make_flat_module: Callable[[], torch.nn.Module],
    runtime: str,
    tf32: bool,
    write_kernels: Callable[[Source, Callable[[], Function], Path], None],
    directory: Path,
) -> Deployment:
    names = {"inputs": source.get_input_names(), "outputs": source.get_output_names()}
    (directory / "model.py").write_text(_MODEL_FILE.format(runtime=runtime, tf32=tf32, **names), encoding="utf-8")
    saved = runpy.run_path(str(directory / "model.py"))
    with source.stage("export"), suppress_output():
        torch.export.save(
            torch.export.export(make_flat_module(), tuple(source.tensors()), strict=False), directory / "model.pt2"
        )
    write_kernels(source, lambda: saved["load_exported"](source.device), directory)
    with source.stage("load"), suppress_output():
        model = torch.no_grad()(source.nested(saved["load"](source.device)))
    packages = f"torch {torch.__version__}" + " and Triton" * (runtime == "triton")
    note = f"The server's Python needs {packages}."
    return Deployment("python", note=note, reloaded=wrap_with_tf32(model) if tf32 else model)
