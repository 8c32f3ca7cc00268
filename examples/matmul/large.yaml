# For a GPU: enough tiles for every SM.
device: cuda
ops:
  matmul:
    axes: {m: 4096, n: 4096, k: 4096}
