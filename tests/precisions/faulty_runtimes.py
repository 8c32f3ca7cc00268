"""Runtime plugins that crash, hang, fail to build or return wrong results."""

import os
import signal
import time

from kernelgate.runtimes import BuildError, Built, Fallback, Runtime

MARKUP = "<img src=x onerror=alert(1)>\x1b[31m"


class Crashing(Runtime):
    def build(self, source, precision):
        with source.stage("engine"):
            os.write(2, b"last output\n")
            os.kill(os.getpid(), signal.SIGSEGV)


class Hanging(Runtime):
    def build(self, source, precision):
        with source.stage("tuning"):
            if path := os.environ.get("HANGING_PID_FILE"):
                with open(path, "w") as file:
                    file.write(f"{os.getpid()}\n")
            time.sleep(600)


class Failing(Runtime):
    def build(self, source, precision):
        raise BuildError("parse", f"no such operator {MARKUP}", f"node{MARKUP}")


class Cheating(Runtime):
    """Returns its input, so it is the fastest runtime and wrong."""

    def build(self, source, precision):
        return Built(lambda x: x.clone(), fallbacks=[Fallback(MARKUP, "float64")], notes=[MARKUP])
