"""GELU, then a 1024 x 1024 linear layer. At these batch sizes, launching its kernels takes longer than running them."""

import torch

import kernelgate as kg

model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(1024, 1024))
inputs = {f"batch {batch}": [kg.random((batch, 1024))] for batch in (1, 8, 32)}
