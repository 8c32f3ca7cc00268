"""Generates first-order mutants of a Python function or a Triton kernel from its syntax tree."""

import ast
import copy
import difflib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

ARITHMETIC = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult, ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd,
}  # fmt: skip
COMPARISONS = {
    ast.Lt: (ast.LtE, ast.Gt), ast.LtE: (ast.Lt, ast.GtE), ast.Gt: (ast.GtE, ast.Lt), ast.GtE: (ast.Gt, ast.LtE),
    ast.Eq: (ast.NotEq,), ast.NotEq: (ast.Eq,),
}  # fmt: skip
EXTREMA = "min:max amin:amax minimum:maximum argmin:argmax clamp_min:clamp_max"
FUNCTIONS = (
    "sum:mean floor:ceil round:trunc exp:exp2 log:log2 log1p:expm1 sin:cos tril:triu sqrt:rsqrt tanh:sigmoid "
    "zeros:empty zeros_like:empty_like new_zeros:new_empty ones:zeros ones_like:zeros_like softmax:log_softmax "
    "cumsum:cumprod logical_and:logical_or lt:le gt:ge silu:gelu"
)
DROPPED_CALLS = {
    "dropped cast": "to|float|type|type_as|cast|_maybe_convert_to_dtype",
    "dropped mask": "masked_fill_?|tril|triu",
    "dropped call": "abs|clamp(_min|_max)?|clip|maximum|minimum|relu|exp|log|r?sqrt|round|floor|square|tanh|sigmoid|"
    "clone|contiguous|cumsum|transpose|trans|neg",
}
DIMENSION_CALLS = "a?(min|max)|sum|mean|cumsum|(log_)?softmax|(un)?squeeze|transpose|cat|size|stride|program_id|gather"
MODULE_NAMES = {"torch", "tl", "F", "math", "prims", "refs", "aten", "nn", "utils", "self"}
VALIDATION = re.compile(r"assert |raise |(torch|utils)\._?check|_check|tl\.static_assert|['\"]")


class Site(NamedTuple):
    kind: str
    line: int
    # Returns the mutated function's source, and the statement's first line before and after the mutation.
    render: Callable[[], tuple[str, str, str]]


def find_counterpart(name: str, pairs: str) -> str | None:
    return next((pair[1 - pair.index(name)] for text in pairs.split() if name in (pair := text.split(":"))), None)


def replace_fields(node: ast.AST, **fields: object) -> ast.AST:
    result = copy.copy(node)
    vars(result).update(fields)
    return result


def add_offset(node: ast.expr, offset: int) -> ast.expr:
    return ast.BinOp(node, ast.Add() if offset > 0 else ast.Sub(), ast.Constant(abs(offset)))


def get_number(node: ast.AST) -> float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -node.operand.value
    return node.value if isinstance(node, ast.Constant) and type(node.value) in (int, float) else None


def get_call_name(node: ast.AST) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def mutate_number(value: float, parent: ast.AST) -> Iterator[tuple[str, float]]:
    if isinstance(value, float):
        # Values under 1e-3 are epsilons, whose typical mistakes are another power of ten, or omission.
        for changed in [1.0] if value == 0 else [value * 10, 0.0] if abs(value) < 1e-3 else [value * 2, value * 1.01]:
            yield "constant", changed
    else:
        is_keyword = isinstance(parent, ast.keyword) and parent.arg in ("dim", "axis")
        kind = "wrong dim" if is_keyword or re.fullmatch(DIMENSION_CALLS, get_call_name(parent)) else "off by one"
        yield from ((kind, value + offset) for offset in (1, -1))


def mutate_call(node: ast.Call) -> Iterator[tuple[str, ast.AST]]:
    name, arguments, function = get_call_name(node), node.args, node.func
    is_method = isinstance(function, ast.Attribute) and ast.unparse(function).split(".")[0] not in MODULE_NAMES
    is_method |= isinstance(function, ast.Attribute) and isinstance(function.value, ast.Call)
    for kind, pairs in (("min/max", EXTREMA), ("wrong function", FUNCTIONS)):
        if counterpart := find_counterpart(name, pairs):
            field = "attr" if isinstance(function, ast.Attribute) else "id"
            yield kind, replace_fields(node, func=replace_fields(function, **{field: counterpart}))
    for kind, pattern in DROPPED_CALLS.items():
        if re.fullmatch(pattern, name) and (is_method or arguments) and isinstance(function, ast.Attribute):
            yield kind, function.value if is_method else arguments[0]
    if name == "where" and len(arguments) == 3:
        yield from (("dropped mask", branch) for branch in arguments[1:])
    if any(keyword.arg == "mask" for keyword in node.keywords):
        yield (
            "dropped mask",
            replace_fields(node, keywords=[k for k in node.keywords if k.arg not in ("mask", "other")]),
        )
    if name == "range" and arguments:
        index = min(len(arguments) - 1, 1)
        shortened = [add_offset(x, -1) if n == index else x for n, x in enumerate(arguments)]
        yield "off by one", replace_fields(node, args=shortened)
    elif name == "float" and "inf" in ast.unparse(node):
        yield from (
            ("constant", ast.Constant(-1e4 if "'-" in ast.unparse(node) else 1e4)),
            ("constant", ast.Constant(0.0)),
        )
    elif len(arguments) >= 2 and name not in ("load", "store", "isinstance", "arange", "map", "rearrange"):
        yield "swapped arguments", replace_fields(node, args=[*arguments[:-2], arguments[-1], arguments[-2]])


def mutate_node(node: ast.AST, parent: ast.AST, variables: list[str]) -> Iterator[tuple[str, ast.AST]]:
    """Yield the operator's kind and a replacement for `node`. `variables` have been assigned by earlier lines."""
    if (value := get_number(node)) is not None:
        if get_number(parent) is None:
            for kind, changed in mutate_number(value, parent):
                yield kind, ast.parse(repr(changed), mode="eval").body
        return
    if isinstance(node, (ast.BinOp, ast.AugAssign)) and type(node.op) in ARITHMETIC:
        yield "arithmetic", replace_fields(node, op=ARITHMETIC[type(node.op)]())
    match node:
        case ast.BinOp(left, operator, right):
            kind = "dropped mask" if isinstance(operator, ast.BitAnd) else "dropped term"
            yield from ((kind, operand) for operand in (left, right) if get_number(operand) is None)
            if not isinstance(operator, (ast.Add, ast.Mult, ast.BitAnd, ast.BitOr)):
                yield "swapped arguments", ast.BinOp(right, operator, left)
            if isinstance(operator, ast.Div) and isinstance(right, ast.Name):
                yield "off by one", ast.BinOp(left, operator, add_offset(right, -1))
        case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
            yield from (("comparison", ast.Compare(left, [other()], [right])) for other in COMPARISONS[type(operator)])
            if isinstance(operator, ast.Lt) and isinstance(right, ast.Name):
                yield "off by one", ast.Compare(left, [operator], [add_offset(right, -1)])
        case ast.UnaryOp(operand=operand):
            yield "arithmetic", operand
        case ast.Constant(bool(flag)):
            yield "constant", ast.Constant(not flag)
        case ast.Call():
            yield from mutate_call(node)
        case ast.Name(name, ast.Load()) if name in variables:
            others = [other for other in variables if other != name]
            yield from (("wrong variable", ast.Name(x)) for x in difflib.get_close_matches(name, others, 1, 0))
        case ast.AugAssign(target, _, operand):
            yield "dropped statement", ast.Pass()
            yield "dropped term", ast.Assign([target], operand, lineno=0)
        case ast.Assign([ast.Name(name)]) if name not in variables:
            pass  # Dropping a first assignment only raises NameError.
        case ast.Assign() | ast.Expr():
            yield "dropped statement", ast.Pass()


def find_sites(function: ast.FunctionDef, covered_lines: set[int] | None) -> Iterator[Site]:
    """Yield every mutation of the statements on `covered_lines`, or of all statements if it is None."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    parameters = [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]

    def make_renderer(parent: ast.AST, field: str, node: ast.AST, changed: ast.AST, statement: ast.AST) -> Callable:
        def render_mutant() -> tuple[str, str, str]:
            original, before = getattr(parent, field), ast.unparse(statement)
            is_list = isinstance(original, list)
            setattr(parent, field, [changed if x is node else x for x in original] if is_list else changed)
            source, after = ast.unparse(function), ast.unparse(changed if node is statement else statement)
            setattr(parent, field, original)
            return source, before.splitlines()[0], after.splitlines()[0]

        return render_mutant

    def visit_children(parent: ast.AST, statement: ast.stmt, variables: list[str]) -> Iterator[Site]:
        for field, value in ast.iter_fields(parent):
            if field in ("annotation", "returns") or (field == "args" and isinstance(value, ast.arguments)):
                continue
            for node in value if isinstance(value, list) else [value]:
                if isinstance(node, ast.stmt):
                    is_covered = covered_lines is None or covered_lines & set(range(node.lineno, node.end_lineno + 1))
                    body = node.body[0] if isinstance(node, ast.If) and not node.orelse else node
                    if not is_covered or VALIDATION.match(ast.unparse(body)):
                        continue
                    statement = node
                    variables = sorted({*parameters, *(x.id for x in names if x.lineno < node.lineno)} - {"self"})
                if isinstance(node, ast.AST):
                    for kind, changed in mutate_node(node, parent, variables):
                        yield Site(kind, statement.lineno, make_renderer(parent, field, node, changed, statement))
                    yield from visit_children(node, statement, variables)

    return visit_children(function, function, [])
