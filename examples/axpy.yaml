ops:
  axpy:
    dtype: float32
    axes: {n: 1_000_000, alpha: [2.0, -0.5]}
