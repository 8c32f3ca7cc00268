"""The source tree against the rules of docs/architecture.md."""

import ast
import graphlib
import re
from importlib.util import resolve_name

import pytest

CPP_SUFFIXES = (".h", ".cpp", ".cu")


def read_table(root, heading):
    section = (root / "docs/architecture.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if re.match(r"\| .*`", line)
    ]


@pytest.fixture(scope="module")
def directory_libraries(root):
    """Each C++ directory's library, in the order in which directories may include one another."""
    return {row[0].strip("`"): row[1] for row in read_table(root, "Directories")}


@pytest.fixture(scope="module")
def cpp_sources(root, directory_libraries):
    """(directory, path, text) of each C++ file."""
    return [
        (directory, path.relative_to(root), path.read_text())
        for directory in directory_libraries
        for path in (root / directory).iterdir()
        if path.suffix in CPP_SUFFIXES
    ]


def find_included_directories(text):
    return set(re.findall(r'^#include "(.+)/[^/]+"', text, re.MULTILINE))


def test_each_directory_belongs_to_its_documented_library(root, directory_libraries):
    source_directories = {
        str(path.parent.relative_to(root))
        for top in ("support", "registry", "profilers", "harness")
        for path in (root / top).rglob("*.cpp")
    }
    assert source_directories <= directory_libraries.keys()

    calls = re.findall(
        r"kernelgate_add_directories\(kernelgate_(\w+)([^)]*)\)", (root / "cmake/libraries.cmake").read_text()
    )
    built = [(directory, library) for library, text in calls for directory in text.split("EXCLUDE")[0].split()]
    assert sorted(built) == sorted(
        item for item in directory_libraries.items() if item[1] in ("base", "core", "driver")
    )


def test_includes_follow_the_directory_order(directory_libraries, cpp_sources):
    order = list(directory_libraries)
    allowed = {"base": {"base"}, "core": {"base", "core"}, "driver": {"base", "driver"}, "service": {"base", "driver"}}
    allowed["extension"] = {"base", "core", "driver"}
    violations = [
        (str(path), included)
        for directory, path, text in cpp_sources
        for included in find_included_directories(text) - {directory}
        if order.index(included) > order.index(directory)
        or directory_libraries[included] not in allowed[directory_libraries[directory]]
    ]
    assert violations == []


def test_gate_timer_and_profiler_do_not_include_each_other(cpp_sources):
    stages = {"harness/gate", "harness/timing", "harness/profile"}
    violations = [
        str(path)
        for directory, path, text in cpp_sources
        if directory in stages and find_included_directories(text) & (stages - {directory})
    ]
    assert violations == []


def test_only_the_core_and_the_extension_include_torch_or_cuda(directory_libraries, cpp_sources):
    pattern = re.compile(r"^#include <(ATen/|c10/|torch/|cuda|cupti)", re.MULTILINE)
    libraries = {directory_libraries[directory] for directory, _, text in cpp_sources if pattern.search(text)}
    assert libraries == {"core", "extension"}


@pytest.mark.parametrize("program", ["bin/kernelgate", "lib/libkernelgate_base.so", "lib/libkernelgate_driver.so"])
def test_driver_links_neither_torch_nor_cuda(run_program, build, program):
    libraries = re.findall(r"(\S+) =>", run_program("ldd", build / program, exit=0).stdout)
    assert "libc.so.6" in libraries
    assert [name for name in libraries if re.search("torch|c10|cuda|cupti", name)] == []


@pytest.mark.parametrize("program", ["bin/kernelgate", "bin/kernelgate-worker", "lib/libkernelgate_core.so"])
def test_library_search_path_excludes_the_working_directory(run_program, build, program):
    section = run_program("readelf", "--dynamic", build / program, env={"LC_ALL": "C"}, exit=0).stdout
    (search_path,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", section)
    assert all(directory.startswith(("/", "$ORIGIN")) for directory in search_path.split(":"))


def find_imported_names(path, package):
    """Includes imports in functions and under TYPE_CHECKING, and literal arguments of import_module."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (resolve_name(name.value, package) for name in node.args[:1] if isinstance(name, ast.Constant))


@pytest.fixture(scope="module")
def module_imports(root):
    """For each module of the package, the modules of the package that it imports."""
    paths = {
        ".".join(path.relative_to(root / "python").with_suffix("").parts).removesuffix(".__init__"): path
        for path in (root / "python/kernelgate").rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        names = set(find_imported_names(path, package)) - {"kernelgate._core"}
        graph[module] = {name if name in paths else name.rpartition(".")[0] for name in names} & paths.keys()
    return graph


def test_python_modules_have_no_import_cycle(module_imports):
    assert set(graphlib.TopologicalSorter(module_imports).static_order()) == module_imports.keys()


def test_python_imports_follow_the_subpackage_order(root, module_imports):
    order = [row[0].strip("`") for row in read_table(root, "Python subpackages")]
    assert {path.parent.name for path in root.glob("python/kernelgate/*/__init__.py")} == set(order)
    assert {path.name for path in root.glob("python/kernelgate/*.py")} == {"__init__.py", "_worker.py"}

    def get_layer(module):
        return len(order) if module in ("kernelgate", "kernelgate._worker") else order.index(module.split(".")[1])

    violations = [
        (module, imported)
        for module, imports in module_imports.items()
        for imported in imports
        if get_layer(imported) > get_layer(module)
    ]
    assert violations == []
