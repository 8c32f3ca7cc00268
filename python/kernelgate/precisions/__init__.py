"""`kernelgate matrix` and `kg.matrix`: evaluates a model on each runtime at each precision, and recommends one."""
