# kernelgate run examples/triton/silu_mul.yaml
# One table with a CUDA kernel (the shipped `vectorized`), a Triton kernel and a torch.compile kernel.
suites: [silu_mul.py]
ops:
  silu_mul:
    dtype: [float32, bfloat16]
    axes: {rows: [64, 4096], cols: 4096}
