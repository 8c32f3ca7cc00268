# The shipped kernels against PyTorch, at sizes that a laptop's CPU also finishes in seconds.
ops:
  add:
    dtype: [float32, bfloat16]
    axes: {rows: 512, cols: 4096}
  gelu:
    dtype: [float32, float16]
    axes: {rows: 512, cols: 4096}
  silu_mul:
    dtype: [float32, float16, bfloat16]
    axes: {rows: 512, cols: 4096}
  softmax:
    dtype: [float32, bfloat16]
    axes: {rows: 512, cols: 4096}
