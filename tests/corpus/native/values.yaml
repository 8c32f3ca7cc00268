ops:
  fault: {axes: {n: 1003}}
  gelu: {axes: {n: 10007}}
  row_sum: {axes: {rows: 37, cols: 4099}}
  softmax: {axes: {rows: 37, cols: 1001}}
  matmul: {axes: {m: 45, n: 70, k: 523}}
