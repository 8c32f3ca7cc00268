repeats: 200
ops:
  timed: {axes: {n: 1003}}
