# Untested. Build from the repository's root; see docs/deploying.md.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

# kernelgate needs GCC 13 or later, which Ubuntu 24.04 has; pip provides CMake 4.4 for the build.
# The compiler stays in the image, because Triton compiles a launcher for each kernel.
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv g++ ninja-build \
    libbenchmark-dev libboost-dev libcli11-dev libcpp-httplib-dev libsqlite3-dev libssl-dev libyaml-cpp-dev \
    nlohmann-json3-dev zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*

# Any pip requirement for torch 2.11 or later. kernelgate is built against the release that is installed here.
ARG TORCH=torch
RUN python3 -m venv /opt/kernelgate && /opt/kernelgate/bin/pip install --no-cache-dir "$TORCH"
RUN --mount=type=bind,target=/source,rw /opt/kernelgate/bin/pip install --no-cache-dir /source

RUN useradd --system kernelgate && install -d -o kernelgate -m 0700 /var/lib/kernelgate
USER kernelgate
ENV PATH=/opt/kernelgate/bin:$PATH XDG_STATE_HOME=/var/lib
VOLUME /var/lib/kernelgate
EXPOSE 11907
CMD ["kernelgate", "serve", "--host", "0.0.0.0"]
