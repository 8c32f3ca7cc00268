"""The wheel's `kernelgate` command: passes the locations of Python and torch to the native program, and execs it."""

import os
import signal
import subprocess
import sys

from .._base.torch_installation import PACKAGE_DIRECTORY, require_current_libstdcxx, require_torch


def main() -> None:
    program = os.path.join(PACKAGE_DIRECTORY, "bin", "kernelgate")
    try:
        torch_directory = require_torch()
        # With this variable the dynamic loader only resolves the program's libraries, as for ldd.
        trace_environment = {**os.environ, "LD_TRACE_LOADED_OBJECTS": "1"}
        trace = subprocess.run([program], env=trace_environment, capture_output=True, text=True, check=False)
        require_current_libstdcxx(trace.stdout + trace.stderr)
    except ImportError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        sys.exit(2)

    site_packages = os.path.dirname(torch_directory)
    libraries = [os.path.join(torch_directory, "lib"), os.path.join(site_packages, "nvidia", "cu13", "lib")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [*libraries, os.environ.get("LD_LIBRARY_PATH")]))
    os.environ["KERNELGATE_TORCH"] = torch_directory
    os.environ.setdefault("KERNELGATE_PYTHON", sys.executable)
    # Python ignores these signals, and the program would inherit that disposition.
    for ignored_signal in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_signal, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])
