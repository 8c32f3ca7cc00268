# Every shipped kernel, from one token to a batch far larger than a GPU's L2 cache. See docs/nightly.md.
ops:
  relu: &sweep
    dtype: [float32, float16, bfloat16]
    axes: {rows: [1, 64, 1024, 8192], cols: [4096, 11008]}
    cases: {correctness: all, performance: all, profile: [6]}
  gelu: *sweep
  silu: *sweep
  sigmoid: *sweep
  tanh: *sweep
  abs: *sweep
  add: *sweep
  mul: *sweep
  add_relu: *sweep
  silu_mul: *sweep
  softmax: *sweep
  row_sum: *sweep
  rms_norm: *sweep
  add_rms_norm: *sweep
  layer_norm: *sweep
