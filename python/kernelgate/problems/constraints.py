"""A definition's constraints. Those that use only axes go to the C++ expression evaluator; none runs as Python."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from .. import _core
from .document import Field

_COMPARISONS: dict[type, Callable[[float, float], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_OTHER_PLAIN_NODES = (ast.UAdd, ast.USub, ast.Load)

Predicate = Callable[[Mapping[str, int]], bool]


@dataclass(frozen=True)
class Constraint:
    text: str
    holds: Predicate | None  # None if it reads tensors or calls functions, and so cannot be checked.


def _is_arithmetic(tree: ast.expr, axes: Collection[str]) -> bool:
    return all(
        isinstance(node, _ARITHMETIC + _OTHER_PLAIN_NODES)
        or (isinstance(node, ast.Name) and node.id in axes)
        or (isinstance(node, ast.Constant) and type(node.value) in (int, float))
        for node in ast.walk(tree)
    )


def _compile_predicate(node: ast.expr, axes: Collection[str]) -> Predicate | None:
    if isinstance(node, ast.BoolOp):
        parts = [test for value in node.values if (test := _compile_predicate(value, axes))]
        combine = all if isinstance(node.op, ast.And) else any
        return (lambda values: combine(part(values) for part in parts)) if len(parts) == len(node.values) else None
    if not isinstance(node, ast.Compare) or not all(type(sign) in _COMPARISONS for sign in node.ops):
        return None
    operands = [node.left, *node.comparators]
    if not all(_is_arithmetic(operand, axes) for operand in operands):
        return None
    texts, signs = [ast.unparse(operand) for operand in operands], [_COMPARISONS[type(sign)] for sign in node.ops]

    def evaluate_comparison(values: Mapping[str, int]) -> bool:
        numbers = [_core.evaluate_expression(text, dict(values)) for text in texts]
        return all(sign(*pair) for sign, *pair in zip(signs, numbers, numbers[1:], strict=False))

    return evaluate_comparison


def read_constraint(field: Field, axes: Collection[str]) -> Constraint:
    text = field.read_string().strip()
    try:
        return Constraint(text, _compile_predicate(ast.parse(text, mode="eval").body, axes))
    except (SyntaxError, ValueError, RecursionError):
        field.raise_expectation_error("a Python expression")
