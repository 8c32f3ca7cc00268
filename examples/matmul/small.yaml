# Quick on a CPU too. The second case fills no tile.
ops:
  matmul:
    workloads:
      - {m: 256, n: 256, k: 256}
      - {m: 130, n: 67, k: 250}
