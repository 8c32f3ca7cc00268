ops:
  sort:
    dtype: [int32, int64]
    axes: {n: [1000, 250_000]}
    baseline: radix
