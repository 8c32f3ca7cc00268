ops:
  fatal: {axes: {n: 1003}}
