# The shipped kernels on tensors far larger than a GPU's L2 cache, where memory bandwidth is the limit.
ops:
  relu: &large
    dtype: [float32, float16, bfloat16]
    axes: {rows: 16384, cols: 4096}
  gelu: *large
  silu: *large
  sigmoid: *large
  tanh: *large
  abs: *large
  add: *large
  mul: *large
  add_relu: *large
  silu_mul: *large
  softmax: *large
  row_sum: *large
  rms_norm: *large
  add_rms_norm: *large
  layer_norm: *large
