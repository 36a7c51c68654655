"""The architecture rules that the import-linter contracts in pyproject.toml cannot express."""

import ast

import pytest

import salstream
from tests.support.processes import PROJECT_ROOT

PACKAGE_DIRECTORY = PROJECT_ROOT / "salstream"
DEVICE_CALLS = {"VideoCapture", "namedWindow", "imshow", "waitKey"}
IMPURE_CALLS = {
    "print", "open", "read_bytes", "read_text", "write_bytes", "write_text", "imread", "imwrite",
    "load", "save", "savez", "fromfile", "tofile", "setNumThreads", "import_extra",
}  # fmt: skip
PURE_PREFIXES = ("methods/", "imgproc/", "models/bing.py", "models/schema.py")
DYNAMIC_IMPORT_CALLS = {"import_module", "__import__"}  # invisible to import-linter
DYNAMIC_IMPORT_FILES = {"__init__.py", "errors.py", "rendering/__init__.py"}


def find_forbidden_calls(relative_path, source):
    forbidden = set()
    if not relative_path.startswith("media/"):
        forbidden |= DEVICE_CALLS
    if relative_path.startswith(PURE_PREFIXES):
        forbidden |= IMPURE_CALLS
    if relative_path not in DYNAMIC_IMPORT_FILES:
        forbidden |= DYNAMIC_IMPORT_CALLS
    callees = (node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return forbidden & {ast.unparse(callee).rpartition(".")[2] for callee in callees}


def test_no_module_makes_a_forbidden_call():
    violations = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY).as_posix()
        if calls := find_forbidden_calls(relative_path, path.read_text("utf-8")):
            violations[relative_path] = calls
    assert violations == {}


@pytest.mark.parametrize(
    ("relative_path", "source"),
    [
        ("commands/a.py", "cv2.imshow('title', image)"),
        ("methods/a.py", "print(1)"),
        ("imgproc/a.py", "np.load(path)"),
        ("preview/a.py", "importlib.import_module('..jobs', __package__)"),
    ],
)
def test_forbidden_call_is_detected(relative_path, source):
    assert find_forbidden_calls(relative_path, source)


def test_each_command_module_is_a_public_function():
    module_names = {path.stem for path in PACKAGE_DIRECTORY.glob("commands/[!_]*.py")}
    assert module_names <= set(salstream.__all__)


def test_no_submodule_shadows_a_public_name():
    paths = [*PACKAGE_DIRECTORY.glob("*.py"), *PACKAGE_DIRECTORY.glob("*/__init__.py")]
    module_names = {path.parent.name if path.stem == "__init__" else path.stem for path in paths}
    assert module_names.isdisjoint(salstream.__all__)
