"""The convertible ops, as Triton expressions on float32 values.

Transcendental functions are built on `exp2`. The interpreter has no libdevice, and libdevice's functions take so many
instructions that a 16-bit kernel would no longer be memory-bound.
"""

import re

# Keyed by ATen op name, except that gelu's tanh approximation has its own key.
EXPRESSIONS = {
    "abs": "tl.abs({0})",
    "add": "{0} + {1}",
    "gelu": "gelu({0})",
    "gelu_tanh": "gelu_tanh({0})",
    "mul": "{0} * {1}",
    "relu": "tl.where({0} < 0.0, 0.0, {0})",  # `tl.maximum` would not propagate NaN.
    "sigmoid": "sigmoid({0})",
    "silu": "silu({0})",
    "tanh": "tanh({0})",
}

# These ops are converted only when fused with an op of `EXPRESSIONS`, so that they do not split its chain.
CHAIN_ONLY_EXPRESSIONS = {
    "cube": "{0} * {0} * {0}",
    "div": "{0} / {1}",
    "masked_fill": "tl.where({1} != 0.0, {2}, {0})",
    "neg": "{0} * -1.0",  # Triton computes -x as 0 - x, which never yields -0.0.
    "square": "{0} * {0}",
    "sub": "{0} - {1}",
}


def get_expression(name: str) -> str:
    """Return the format string for the op `name`, or "" if it is not convertible."""
    return EXPRESSIONS.get(name) or CHAIN_ONLY_EXPRESSIONS.get(name, "")


# The source of the Triton functions that kernels call, with each callee before its callers.
DEVICE_FUNCTIONS = {
    "compute_offsets": '''
def compute_offsets(index, layout):
    """Return the element offsets of `index`. `layout` holds each dimension's (size, stride), innermost first."""
    total = 0
    for dimension in tl.static_range(len(layout) - 1):
        total += index % layout[dimension][0] * layout[dimension][1]
        index = index // layout[dimension][0]
    return total + index * layout[len(layout) - 1][1]
''',
    "exp": """
def exp(x):
    return tl.exp2(x * 1.4426950408889634)
""",
    "sigmoid": """
def sigmoid(x):
    return 1.0 / (1.0 + exp(-x))
""",
    "silu": """
def silu(x):
    return x / (1.0 + exp(-x))
""",
    "tanh": """
def tanh(x):
    # The exponential form suffers cancellation near 0, so an odd minimax polynomial is used there.
    square = x * x
    near = x + x * square * (-0.33332622 + square * (0.13313518 + square * (-0.05223101 + square * 0.015640317)))
    far = 1.0 - 2.0 / (1.0 + tl.exp2(tl.abs(x) * 2.8853900817779268))
    return tl.where(tl.abs(x) < 0.6, near, tl.where(x < 0.0, -far, far))
""",
    "gelu": """
def gelu(x):
    # x * P(N(0, 1) < x). The polynomial is a minimax fit to log2 of the tail beyond |x|, and tends to -inf.
    a = tl.abs(x)
    p = -1.8609169e-06 + a * (8.856591e-08 + a * -1.6659942e-09)
    p = 0.007523807 + a * (-0.0004590524 + a * (-6.768745e-05 + a * (1.8700872e-05 + a * p)))
    tail = tl.exp2(-1.0 + a * (-1.1511188 + a * (-0.4590901 + a * (-0.052838117 + a * p))))
    return x * tl.where(x < 0.0, tail, 1.0 - tail)
""",
    "gelu_tanh": """
def gelu_tanh(x):
    # (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3).
    return x / (1.0 + tl.exp2(x * (-2.302208198144325 - 0.1029432395800235 * x * x)))
""",
}


def find_called_functions(code: str) -> list[str]:
    """Return the source of each function of `DEVICE_FUNCTIONS` that `code` calls, directly or indirectly."""
    definitions: list[str] = []
    for name, text in reversed(DEVICE_FUNCTIONS.items()):
        if re.search(rf"(?<![\w.]){name}\(", "".join([code, *definitions])):
            definitions.insert(0, f"@triton.jit{text}")
    return definitions
