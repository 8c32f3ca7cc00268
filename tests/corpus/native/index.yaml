ops:
  negate: {dtype: float16, axes: {n: 1003}}
