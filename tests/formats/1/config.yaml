suites: suite.py
device: cpu
warmup: 1
repeats: 4
ops:
  scale:
    dtype: float32
    axes: {n: [64, 96]}
    cases: {profile: [0]}
