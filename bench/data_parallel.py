#!/usr/bin/env python3
"""Times train-gpt on ranks of one thread each, in Tallow over MPI and in PyTorch's DDP over gloo.

Usage: data_parallel.py [RANKS ...]   (none: 1 and 2). The ranks share one batch of 16, on this machine.
It needs PyTorch, Open MPI, and `cargo build --release --package tallow-bench --features mpi`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parents[1] / "target"))
BATCH, LENGTH, WIDTH, VOCABULARY = 16, 128, 128, 256


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 4, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.tokens, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.causal = nn.Transformer.generate_square_subsequent_mask(LENGTH)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.tokens(ids) + self.positions, self.causal, is_causal=True))


def torch_rank(rank: int, ranks: int, folder: Path) -> None:
    """Times steps as tallow-bench does: the slowest rank's, for 2.5 seconds after two to warm up."""
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=ranks)
    model = Gpt() if ranks == 1 else nn.parallel.DistributedDataParallel(Gpt(), gradient_as_bucket_view=True)
    adam = torch.optim.AdamW(model.parameters(), fused=True)
    ids, labels = torch.randint(VOCABULARY, (2, BATCH, LENGTH)).tensor_split(ranks, dim=1)[rank]
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < 2.5:
        start = time.perf_counter()
        adam.zero_grad()
        nn.functional.cross_entropy(model(ids).flatten(0, 1), labels.flatten()).backward()
        adam.step()
        slowest = torch.tensor(time.perf_counter() - start)
        distributed.all_reduce(slowest, distributed.ReduceOp.MAX)
        times.append(slowest.item())
    if rank == 0:
        (folder / "ms").write_text(str(statistics.median(times[2:]) * 1e3))
    distributed.destroy_process_group()


def torch_ms(ranks: int) -> float:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        multiprocessing.start_processes(torch_rank, (ranks, Path(folder)), ranks, start_method="fork")
        return float(Path(folder, "ms").read_text())


def tallow_ms(ranks: int) -> float:
    local = "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo".split()
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    bench = [str(TARGET / "release/tallow-bench"), "train-gpt-data-parallel"]
    command = ["mpirun", "-n", str(ranks), *local, *as_root, "-x", "TALLOW_THREADS=1", *bench]
    return float(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["ms"])


def main() -> None:
    print("| Framework | Ranks | Step, ms | Tokens/s | Against the first |", "|-|-:|-:|-:|-:|", sep="\n")
    counts = [int(count) for count in sys.argv[1:]] or [1, 2]
    for name, timed in [("Tallow", tallow_ms), ("PyTorch", torch_ms)]:
        times = [timed(ranks) for ranks in counts]
        for ranks, ms in zip(counts, times, strict=True):
            print(f"| {name} | {ranks} | {ms:.1f} | {BATCH * LENGTH / ms * 1e3:.0f} | {times[0] / ms:.2f}× |")


if __name__ == "__main__":
    main()
