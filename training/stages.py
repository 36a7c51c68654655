"""Keeps each stage under a key of all that it depends on, so that a run resumes rightly."""

import ast
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

import numpy as np


def digest(parts: Iterable[object]) -> str:
    """Arrays count by their content, modules by their code, and all else by its `repr`."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(np.ascontiguousarray(part).data)
            part = part.shape
        total.update((_code_of(part) if isinstance(part, ModuleType) else repr(part)).encode())
    return total.hexdigest()[:12]


def _code_of(module: ModuleType) -> str:
    """Without layout, comments, docstrings and imports, which change no result."""

    class Bare(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
            return None if isinstance(node.value, ast.Constant) else node

        def visit_ImportFrom(self, node: ast.AST) -> None:
            return None

        visit_Import = visit_ImportFrom

    return ast.unparse(Bare().visit(ast.parse(inspect.getsource(module))))


def staged[T](folder: Path, name: str, key: str, make: Callable[[], T]) -> T:
    """What `make` gives, or gave before under the same key."""
    path = folder / f"{name}-{key}.pickle"
    if not path.exists():
        print(f"making {path.stem}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        result = make()
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            pickle.dump(result, file)
        partial.replace(path)
        return result
    with path.open("rb") as file:
        return pickle.load(file)
