"""Dispatches the subcommands that are written in Python. The `kernelgate` executable runs this module by `exec`."""

from __future__ import annotations

import importlib
import sys
import traceback

from .._base.errors import DeviceError, UsageError

_PACKAGES = {"convert": "conversion", "matrix": "precisions", "runtimes": "runtimes"}


def main(command: str, arguments: list[str]) -> int:
    try:
        code: int = importlib.import_module(f"kernelgate.{_PACKAGES[command]}.command").main(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except (UsageError, DeviceError, ImportError, OSError) as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        return 2
    except Exception:
        # An uncaught exception would exit with 1, which means that a kernel was rejected.
        traceback.print_exc()
        return 2
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
