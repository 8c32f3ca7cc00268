"""A definition file: an operator's axes, inputs, outputs and reference."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import torch

from .. import _core
from .._base.errors import UsageError
from .constraints import Constraint, read_constraint
from .dialect import Dialect
from .document import Field

PACKED_4_BIT = torch.float4_e2m1fn_x2
_KEYS = (
    *("name", "op_type", "description", "axes", "inputs", "outputs", "reference", "reference_hash"),
    *("custom_inputs_entrypoint", "tags", "constraints", "hf_id"),
)


def read_dtype(field: Field) -> torch.dtype:
    text = field.read_string().strip()
    if text.lower().removeprefix("torch.") in ("float4_e2m1", "float4_e2m1fn_x2"):
        return PACKED_4_BIT
    try:
        dtype: torch.dtype = getattr(torch, _core.normalize_dtype_name(text))
    except UsageError as error:
        field.raise_error(str(error))
    return dtype


@dataclass(frozen=True)
class TensorDeclaration:
    """An input or an output."""

    name: str
    shape: tuple[str, ...] | None  # Expressions over axes. None for a scalar, or if the workload sets it.
    dtype: torch.dtype | None
    description: str


class Definition:
    def __init__(self, root: Field, dialect: Dialect, factory_source: str = "") -> None:
        """`factory_source`, if given, defines the custom input factory instead of the reference's source."""
        if not isinstance(root.value, dict):
            root.raise_expectation_error("a definition, which is an object")
        self.root = root
        self.dialect = dialect
        self._strict = dialect.refuses_unknown_keys
        root.check_keys(_KEYS, self._strict)
        self.name = root["name"].read_string() if root["name"].is_present else "operator"
        if not self.name.strip() or not self.name.isprintable():
            root["name"].raise_expectation_error("a name in printable characters")
        self.op_type = root["op_type"].read_string() if root["op_type"].is_present else ""

        self.constants: dict[str, int] = {}
        self.variables: list[str] = []
        self.expressions: dict[str, str] = {}
        self.axes = list(root["axes"].get_entries())
        self._read_axes()

        if not root["inputs"].is_present:
            root["inputs"].raise_expectation_error("an object that names the inputs")
        self.inputs = [self._read_tensor(*entry) for entry in root["inputs"].get_entries().items()]
        self.outputs = [self._read_tensor(*entry) for entry in root["outputs"].get_entries().items()]
        for output in self.outputs:
            if output.name in root["inputs"]:
                root["outputs"][output.name].raise_error("an input has this name; give the output another")

        listed = root["constraints"].get_items() if root["constraints"].is_present else []
        self.constraints: list[Constraint] = [read_constraint(field, self.axes) for field in listed]
        self.source = root["reference"].read_string() if root["reference"].is_present else ""
        entry_point = root["custom_inputs_entrypoint"]
        self.factory = entry_point.read_string() if entry_point.is_present else ""
        self.factory_source = factory_source or self.source
        self._check_source()

    def _read_axes(self) -> None:
        for name, axis in self.root["axes"].get_entries().items():
            if not name.isidentifier():
                axis.raise_error("an axis's name must be a letter or _, then letters, digits and _")
            axis.check_keys(("type", "value", "expression", "description"), self._strict)
            kind = axis["type"].read_choice(("const", "var", "expr"))
            if kind == "const":
                self.constants[name] = axis["value"].read_integer()
            elif kind == "var":
                self.variables.append(name)
            else:
                self.expressions[name] = axis["expression"].read_string()
        known = [*self.constants, *self.variables]
        for name in self.expressions:
            self._check_names(self.root["axes"][name]["expression"], known)
            known.append(name)

    def _check_names(self, expression: Field, known: list[str]) -> None:
        for name in expression.read_expression_names():
            if name in self.expressions and name not in known:
                expression.raise_error(f"the axis {name!r} is not computed yet; define it earlier")
            if name not in known:
                expression.raise_error(f"{name!r} is not an axis; {_core.format_suggestion(name, known)}")

    def _read_size(self, size: Field) -> str:
        if not isinstance(size.value, str):
            return str(size.read_integer())
        # If a triton-eval definition declares no axes, its workloads define them.
        if self.root["axes"].is_present or self.dialect is not Dialect.TRITON_EVAL:
            self._check_names(size, self.axes)
        for name in size.read_expression_names():
            if name not in self.axes:
                self.axes.append(name)
                self.variables.append(name)
        return size.value

    def _read_tensor(self, name: str, field: Field) -> TensorDeclaration:
        field.check_keys(("shape", "dtype", "description"), self._strict)
        optional = self.dialect is Dialect.TRITON_EVAL
        if not optional and "shape" not in field:
            field["shape"].raise_expectation_error("a list of axes, or null for a scalar")
        return TensorDeclaration(
            name,
            tuple(map(self._read_size, field["shape"].get_items())) if field["shape"].is_present else None,
            read_dtype(field["dtype"]) if field["dtype"].is_present or not optional else None,
            str(field["description"].value or ""),
        )

    def _check_source(self) -> None:
        reference, entry_point = self.root["reference"], self.root["custom_inputs_entrypoint"]
        functions, bound = _find_source_names(self.source, reference)
        self.has_reference = "run" in bound
        if self.source.strip() and not self.has_reference and not self.factory:
            reference.raise_error("it must define a function named run")
        source_name = "the reference"
        if self.factory_source != self.source:
            source_name, (functions, bound) = "custom_inputs_code", _find_source_names(self.factory_source, entry_point)
        if self.factory and self.factory not in bound:
            entry_point.raise_error(
                f"{source_name} defines no {self.factory!r}; {_core.format_suggestion(self.factory, functions)}"
            )


def _find_source_names(source: str, field: Field) -> tuple[list[str], set[str]]:
    """Return the top-level functions of `source` and every name that it may bind, without running it."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        field.raise_error(f"not valid Python: {error}".replace("<unknown>, ", "its "))
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    bound = {*functions, *(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))}
    return functions, bound | {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
