"""One pre-norm transformer block: width 1024, 16 heads, a feed-forward width of 4096 and 512 tokens."""

import torch
from torch import nn

import kernelgate as kg


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def compute_attention(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        weights = (q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5).softmax(dim=-1)
        return self.projection((weights @ v).transpose(1, 2).flatten(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.compute_attention(self.attention_norm(x))
        return x + self.down(nn.functional.gelu(self.up(self.feed_forward_norm(x))))


model = Block(width=1024, heads=16, hidden=4096)
inputs = [kg.random((1, 512, 1024))]
