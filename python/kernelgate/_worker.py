"""The documented command line of the Python-hosted worker: `python -m kernelgate._worker`."""

import sys

from ._entry_points.worker import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
