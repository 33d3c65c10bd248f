"""A straightforward PyTorch OracleAD, with one `nn.LSTM` per channel: the peer of oraclead_speed.

Prints the windows per second of training and of scoring, as JSON. It needs only PyTorch.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

WINDOW, HIDDEN, HEADS, LAYERS, BATCH = 10, 64, 4, 2, 1024


class OracleAD(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()

        def each(make: Callable[[], Any]) -> Any:
            return nn.ModuleList(make() for _ in range(channels))

        self.encoders = each(lambda: nn.LSTM(1, HIDDEN, LAYERS))
        self.pools = each(lambda: nn.Linear(HIDDEN, 1))
        self.attention = nn.MultiheadAttention(HIDDEN, HEADS, batch_first=True)
        self.decoders = each(lambda: nn.LSTM(1, HIDDEN, LAYERS))
        self.heads = each(lambda: nn.Linear(HIDDEN, 1))

    def forward(self, windows: Any) -> tuple[Any, Any]:
        """The errors on `windows` [L, B, C], and the distances [B, C, C]."""
        pooled, rebuilt = [], []
        for i, (encoder, pool) in enumerate(zip(self.encoders, self.pools, strict=True)):
            states, _ = encoder(windows[:-1, :, i : i + 1])
            pooled.append((pool(states).softmax(0) * states).sum(0))
        c = torch.stack(pooled, 1)
        c, _ = self.attention(c, c, c, need_weights=False)
        zeros = torch.zeros(WINDOW, len(c), 1)
        for i, (decoder, head) in enumerate(zip(self.decoders, self.heads, strict=True)):
            start = c[:, i].expand(LAYERS, -1, -1).contiguous()
            rebuilt.append(head(decoder(zeros, (start, torch.zeros_like(start)))[0]))
        return torch.cat(rebuilt, 2) - windows, torch.cdist(c, c)


def rate(work: Callable[[], Any], repeats: int = 3) -> float:
    work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return repeats * BATCH / (time.perf_counter() - start)


def main() -> None:
    channels = int(sys.argv[1])
    model, windows = OracleAD(channels), torch.randn(WINDOW, BATCH, channels)
    optimiser, sls = torch.optim.AdamW(model.parameters(), 5e-4), torch.rand(channels, channels)

    def train() -> None:
        errors, d = model(windows)
        squares = errors[-1].square().sum() + 0.1 * errors[:-1].square().sum()
        optimiser.zero_grad()
        (squares / BATCH + 3 * (d - sls).square().mean()).backward()
        optimiser.step()

    def score() -> Any:
        with torch.inference_mode():
            errors, d = model(windows)
            return errors[-1].abs().mean(1) * torch.linalg.matrix_norm(d - sls)

    training = rate(train)
    model.eval()
    print(json.dumps({"training": training, "scoring": rate(score)}))


if __name__ == "__main__":
    main()
