"""The model that the stored matrix was produced from."""

import torch

import kernelgate as kg

model = torch.nn.Sequential(torch.nn.GELU(), torch.nn.Linear(256, 256))
inputs = {f"batch {batch}": [kg.random((batch, 256))] for batch in (1, 32)}
