"""The suite that the stored results, journal and history were produced from."""

import os
import signal
import time

import kernelgate as kg

kg.op("scale").input("x", ["n"]).output("out", ["n"]).flops("n")


@kg.reference("scale")
def scale_reference(x):
    return x * 2


@kg.kernel("scale", "chunked", tune={"chunks": [1, 4]}, writes_outputs=True)
def scale_in_chunks(x, out, *, chunks):
    for source, destination in zip(x.chunk(chunks), out.chunk(chunks), strict=True):
        destination.copy_(source * 2)


@kg.kernel("scale", "zero_tail")
def scale_with_zero_tail(x):
    out = x * 2
    out[-3:] = 0
    return out


@kg.kernel("scale", "half_only", dtypes=["float16"])
def scale_half(x):
    return x + x


@kg.kernel("scale", "raises")
def raise_error(x):
    raise ValueError("unsupported size")


@kg.kernel("scale", "segfault")
def segfault_on_second_case(x):
    if len(x) == 96:
        os.kill(os.getpid(), signal.SIGSEGV)
    return x + x


@kg.kernel("scale", "sleeps")
def sleep_if_requested(x):
    if len(x) == 96:
        time.sleep(float(os.environ.get("SLEEP_SECONDS", "0")))
    return x + x
