ops:
  add_relu:
    dtype: float32
    axes: {n: [1000, 1_000_000]}
