"""A kernel as plain Python that gives the bits of its machine code, for work too small to repay compiling.

Python and NumPy differ from Numba in a few ways, so a kernel's source is read again with these changes:

- `x ** 2` is `x * x`, where the C library's power may round the other way.
- `a.sum()` adds from left to right, where NumPy adds in pairs.
- Dividing by zero and the functions of `math` give an infinity or NaN, and raise nothing.
- `np.exp` is the C library's, and not NumPy's own.
"""

import ast
import copy
import functools
import inspect
import math
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_stamps: dict[str, tuple[int, int] | None] = {}  # Of each module's file, when it was imported.


def note_import(module: str) -> None:
    """Remember which version of a module's file is running, since an upgrade may replace it before it is read."""
    if module not in _stamps:
        _stamps[module] = _stamp_of(module)


def rewritten(function: Any, names: dict[str, Any]) -> Callable[..., Any] | None:
    """A module-level function with those changes, to which these global `names` mean something else.

    It is None if the source that was imported is not there to be read.
    """
    definition = copy.deepcopy(_definitions(function.__module__).get(function.__name__))
    if definition is None:
        return None
    definition.decorator_list = []
    module = ast.fix_missing_locations(ast.Module([_AsNumba().visit(definition)], []))
    namespace = function.__globals__ | _STAND_INS | names
    exec(compile(module, function.__code__.co_filename, "exec"), namespace)
    return namespace[function.__name__]  # type: ignore[no-any-return]


def as_returned(value: Any) -> Any:
    """A result as machine code hands it over, with Python's numbers in place of NumPy's."""
    if type(value) is tuple:
        return tuple(map(as_returned, value))
    return value.item() if isinstance(value, np.generic) else value


def _stamp_of(module: str) -> tuple[int, int] | None:
    """The size and the date of its source, if it has any."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    if file.suffix != ".py" or not file.is_file():
        return None
    return file.stat().st_size, file.stat().st_mtime_ns


@functools.cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    if _stamps.get(module) is None or _stamps[module] != _stamp_of(module):
        return {}
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}


class _AsNumba(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and isinstance(node.right, ast.Constant) and node.right.value == 2:
            return _call(_squared, node.left)
        if isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant):
            node.right = _call(_divisor, node.right)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div):
            node.value = _call(_divisor, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "sum" and not (node.args or node.keywords):
            return _call(_sum_in_order, node.func.value)
        return node


def _call(function: Callable[..., Any], argument: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function.__name__, ast.Load()), [argument], [])


def _squared(value: Any) -> Any:
    return value * value


def _divisor(value: Any) -> Any:
    """NumPy's zero divides as a processor's does."""
    return np.float64(value) if type(value) in (int, float) and not value else value


def _sum_in_order(values: Any) -> Any:
    return np.cumsum(values)[-1] + 0 if values.size else values.sum()


def _never_raising(function: Callable[[float], float], at_the_edge: np.ufunc) -> Callable[[float], float]:
    def call(value: float) -> float:
        try:
            return function(value)
        except (OverflowError, ValueError):
            return float(at_the_edge(value))

    return call


def _but_for(module: types.ModuleType, **functions: Any) -> types.ModuleType:
    stand_in = types.ModuleType(module.__name__)
    vars(stand_in).update(vars(module), **functions)
    return stand_in


_LIKE_C = {
    name: _never_raising(getattr(math, name), getattr(np, name)) for name in ("exp", "log", "log1p", "log2", "sqrt")
}
_STAND_INS: dict[str, Any] = {
    "math": _but_for(math, hypot=np.hypot, **_LIKE_C),
    "np": _but_for(np, exp=np.vectorize(_LIKE_C["exp"], otypes=[float])),
    **{helper.__name__: helper for helper in (_squared, _divisor, _sum_in_order)},
}
