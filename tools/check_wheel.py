"""Installs the checkout with `pip install` into a new environment outside it, and uses it as a user would.

By default the environment shares this Python's torch through a .pth file, so that torch is not downloaded again.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What the manylinux policy lets a wheel take from the system.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|gcc_s|stdc\+\+|z))\.so")


class Environment:
    def __init__(self, directory: Path, torch_version: str | None) -> None:
        self.directory = directory
        home = directory / "venv"
        venv.create(home, with_pip=True, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", vars={"base": home}))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KERNELGATE", "PYTHON"))}
        self.variables = inherited | {
            "PATH": os.pathsep.join([str(home / "bin"), os.environ["PATH"]]),
            "KERNELGATE_CACHE": str(directory / "cache"),
        }
        if torch_version is None:
            self.torch_site = Path(sysconfig.get_path("purelib")).resolve()
            (self.site / "shared.pth").write_text(f"{self.torch_site}\n")
        else:
            self.torch_site = self.site
            self.run_command("python", "-m", "pip", "install", f"torch=={torch_version}")

    def run_command(self, *command: str | Path, exit_code: int = 0, **variables: str) -> str:
        process = subprocess.run(
            command, cwd=self.directory, env=self.variables | variables, text=True, capture_output=True, check=False
        )
        require_condition(
            process.returncode == exit_code, f"{command} exited {process.returncode}\n{process.stdout}{process.stderr}"
        )
        return process.stdout if exit_code == 0 else process.stderr

    def expect_correct(self, *command: str | Path) -> None:
        verdicts = {row["verdict"] for row in json.loads(self.run_command(*command, "--format", "json"))["rows"]}
        require_condition(verdicts - {"unsupported"} == {"correct"}, f"{command} gave {verdicts}")


def require_condition(condition: bool, message: str) -> None:
    if not condition:
        sys.exit(f"check_wheel: {message}")


def check_libraries(environment: Environment) -> None:
    """the binaries need only bundled libraries, torch's, and those of the manylinux policy"""
    package = environment.site / "kernelgate"
    # The loader's cache is ignored, since it would supply the very libraries that this looks for.
    own = {library.name: library for library in package.glob("lib/**/*.so*")}
    torch_directories = (environment.torch_site / directory for directory in ("torch/lib", "nvidia/cu13/lib"))
    provided = {*own, *(library.name for directory in torch_directories for library in directory.glob("*.so*"))}
    binaries = [*package.glob("bin/*"), *own.values(), *package.glob("*.so")]
    require_condition(bool(binaries), "the wheel has no binaries")
    for binary in binaries:
        section = environment.run_command("readelf", "--dynamic", binary, LC_ALL="C")
        for needed in re.findall(r"\(NEEDED\).*\[(.*)\]", section):
            require_condition(needed in provided or bool(SYSTEM_LIBRARY.match(needed)), f"{binary.name} needs {needed}")
        for directories in re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", section):
            require_condition(
                all(f.startswith("$ORIGIN") for f in directories.split(":")), f"{binary.name} looks in {directories}"
            )
    # A bundled library finds the others through the binary that loads it, so only kernelgate's own are traced.
    for binary in (binary for binary in binaries if re.match("(lib)?kernelgate|_core", binary.name)):
        for name, path in re.findall(r"(\S+) => (\S+)", environment.run_command("ldd", binary)):
            require_condition(
                name not in own or own[name].samefile(path), f"{binary.name} loads {path}, not its own copy"
            )


def check_quickstart(environment: Environment) -> None:
    """a copy of the quickstart passes"""
    shutil.copy(ROOT / "configs/quickstart.yaml", environment.directory)
    environment.expect_correct("kernelgate", "run", "quickstart.yaml")


def check_new_project(environment: Environment) -> None:
    """a new project builds with find_package and passes, and so does its source as a suite"""
    environment.run_command("kernelgate", "new", "mine")
    environment.run_command("cmake", "-S", "mine", "-B", "mine/build")
    environment.run_command("cmake", "--build", "mine/build", "--parallel")
    environment.expect_correct("mine/build/bin/mine", "mine/config.yaml")
    environment.expect_correct("kernelgate", "run", "mine/config.yaml", "--suite", "mine/suite.cpp")


def check_python(environment: Environment) -> None:
    """the Python package gates, in its own process and in a worker"""
    script = """
import kernelgate as kg, sys, torch
assert kg.__file__.startswith(sys.prefix), kg.__file__
inputs = [kg.random((64, 64), torch.float32)]
(row,) = kg.compare(torch.relu, {"clamp": lambda x: x.clamp(min=0)}, inputs=inputs).rows
assert row.speedup is not None
print(row.verdict)
print(kg.check(torch.relu, lambda x: x.abs(), inputs=inputs, isolate=True).verdict)
"""
    verdicts = environment.run_command("python", "-c", script).split()
    require_condition(verdicts == ["correct", "wrong"], f"kg.check gave {verdicts}")


def check_other_torch(environment: Environment) -> None:
    """another torch is refused"""
    torch = environment.directory / "other/torch"
    torch.mkdir(parents=True)
    (torch / "__init__.py").touch()
    (torch / "version.py").write_text("__version__ = '1.13.1'\ncuda = None\n")
    for command, exit_code in ((["kernelgate", "list"], 2), (["python", "-c", "from kernelgate import check"], 1)):
        message = environment.run_command(*command, exit_code=exit_code, PYTHONPATH=str(torch.parent))
        require_condition("is torch 1.13.1: run `" in message, f"{command} said: {message}")


def install_package(environment: Environment, source: str | None) -> None:
    """Installs `source`, or the checkout, and fails if pip changes the environment's torch."""
    arguments = [source or str(ROOT)]
    if source is None and shutil.which("ccache"):
        # ccache reuses the objects of build/ only with the same directory depth, compiler name and flags.
        settings = [f"cmake.define.CMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("CXX", "CUDA")]
        settings += [f"build-dir={ROOT / 'build-wheel'}", f"cmake.define.CMAKE_CXX_COMPILER={shutil.which('c++')}"]
        settings.append("cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON")
        arguments += [f"--config-settings={setting}" for setting in settings]
        shutil.rmtree(ROOT / "build-wheel", ignore_errors=True)

    def describe_torch() -> str:
        script = "import os, torch; print(torch.__version__, torch.__file__, os.stat(torch.__file__).st_ctime_ns)"
        return environment.run_command("python", "-c", script)

    torch_before = describe_torch()
    environment.run_command("python", "-m", "pip", "install", *arguments)
    require_condition(describe_torch() == torch_before, f"pip replaced torch {torch_before}")
    print(f"pip left torch {torch_before.split()[0]} as it was", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="a git URL or a wheel's absolute path (default: this checkout)")
    parser.add_argument("--torch", metavar="VERSION", help="first install this torch release into the environment")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        environment = Environment(Path(directory), arguments.torch)
        install_package(environment, arguments.source)
        for check in (check_libraries, check_quickstart, check_new_project, check_python, check_other_torch):
            check(environment)
            print(check.__doc__, flush=True)


if __name__ == "__main__":
    main()
