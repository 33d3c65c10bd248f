"""Straightforward PyTorch versions of OracleAD and CyFA as published. It needs only PyTorch.

    python torch_peers.py oraclead|cyfa CHANNELS

Prints the seconds per window of training and of scoring, as JSON. It uses a GPU if there is one.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

WINDOW, HIDDEN, HEADS, LAYERS, BATCH = 10, 64, 4, 2, 1024
Work = Callable[[], Any]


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


class CyFA(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        down = (
            nn.Conv1d(2 * channels, 32, 4, 2, 1),
            nn.ReLU(),
            nn.Conv1d(32, 32, 4, 2, 1),
            nn.ReLU(),
        )
        self.down, self.gru, self.code = nn.Sequential(*down), nn.GRU(32, 32), nn.Linear(32, 16)
        self.up = nn.Sequential(
            *(nn.Linear(16, 32 * 12), nn.Unflatten(1, (32, 12)), nn.ReLU()),
            *(nn.ConvTranspose1d(32, 32, 4, 2, 1), nn.ReLU()),
            nn.ConvTranspose1d(32, channels, 4, 2, 1),
        )

    def encode(self, x: Any) -> Any:
        both = torch.cat([x, x.sign() * x.abs().log1p() / 10], 1)
        return self.code(self.gru(self.down(both).permute(2, 0, 1))[1][0])

    def forward(self, x: Any) -> tuple[Any, Any, Any]:
        """The errors on windows [B, C, W], their codes, and how far those moved."""
        z = self.encode(x)
        rebuilt = self.up(z)
        return rebuilt - x, z, self.encode(rebuilt) - z


def oraclead(channels: int) -> tuple[Any, Work, int, Work, int]:
    model, sls = OracleAD(channels), torch.rand(channels, channels)
    windows = torch.randn(WINDOW, BATCH, channels)

    def loss() -> Any:
        errors, d = model(windows)
        squares = errors[-1].square().sum() + 0.1 * errors[:-1].square().sum()
        return squares / BATCH + 3 * (d - sls).square().mean()

    def score() -> Any:
        errors, d = model(windows)
        return errors[-1].abs().mean(1) * torch.linalg.matrix_norm(d - sls)

    return model, loss, BATCH, score, BATCH


def cyfa(channels: int) -> tuple[Any, Work, int, Work, int]:
    model, windows = CyFA(channels), torch.randn(512, channels, 48)

    def loss() -> Any:
        errors, z, moved = model(windows[:64])
        prior = (z.mean(0).square() + (z.var(0) - 1).square()).mean()
        return errors.square().mean() + 0.5 * moved.square().mean() + 0.01 * prior

    def score() -> Any:
        errors, _, moved = model(windows)
        return 0.6 * moved.norm(dim=1) + 0.4 * errors.flatten(1).norm(dim=1)

    return model, loss, 64, score, len(windows)


def seconds(work: Work) -> float:
    """The median of at least three calls and two seconds, after a first one."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < 2:
        start = time.perf_counter()
        work().sum().item()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    build = {"oraclead": oraclead, "cyfa": cyfa}[sys.argv[1]]
    model, loss, trained, score, scored = build(int(sys.argv[2]))
    optimiser = torch.optim.AdamW(model.parameters(), 5e-4)

    def train() -> Any:
        optimiser.zero_grad()
        (value := loss()).backward()
        optimiser.step()
        return value

    found = {"training": seconds(train) / trained}
    model.eval()
    with torch.inference_mode():
        print(json.dumps(found | {"scoring": seconds(score) / scored}))


if __name__ == "__main__":
    main()
