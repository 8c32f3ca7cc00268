ops:
  overrun: {axes: {n: 1003}}
