"""A PyTorch model and dataset, as in gpt.hpp and corpus.hpp. They know of no checkpoint."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attn_norm = nn.LayerNorm(width)
        self.attn = nn.Linear(width, 3 * width)
        self.attn_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp_in = nn.Linear(width, 4 * width)
        self.mlp_out = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.attn(self.attn_norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)
        x = x + self.dropout(self.attn_out(attended.transpose(1, 2).reshape(x.shape)))
        return x.add(self.dropout(self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(x))))))


class Gpt(nn.Module):
    """Predicts the next byte. The output layer is the embedding, transposed."""

    def __init__(self, context: int, width: int, heads: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.bytes = nn.Parameter(0.02 * torch.randn(256, width))
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, samples: Tensor) -> Tensor:
        """The sum over the samples of their mean loss. Each has one byte more than the context."""
        samples = samples.to(self.bytes.device)
        x = functional.embedding(samples[:, :-1], self.bytes) + self.positions
        logits = functional.linear(self.norm(self.blocks(x)), self.bytes)
        return functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten()) * len(
            samples
        )


class Corpus:
    """A file's bytes, cut into samples. The last few are kept for validation."""

    def __init__(self, path: Path, context: int) -> None:
        text = bytearray(path.read_bytes())
        if len(text) <= 2 * context:
            raise ValueError(f"{path} is too short to train on: it needs over {2 * context} bytes")
        samples = torch.frombuffer(text, dtype=torch.uint8).unfold(0, context + 1, context)
        held_out = min(max(len(samples) // 20, 1), 32)
        self.training, self.validation = samples[:-held_out], samples[-held_out:].long()

    def __len__(self) -> int:
        return len(self.training)

    def __getitem__(self, index: int) -> Tensor:
        """With a typo, as random augmentation."""
        sample = self.training[index].long()
        sample[torch.randint(len(sample), ())] = torch.randint(256, ())
        return sample
