ops:
  gelu:
    dtype: float32
    axes: {rows: 256, cols: 1024}
