#!/usr/bin/env python3
"""Installs the peers, times them beside Tallow, and prints the table of docs/performance.md.

Usage: compare.py [--device D] [WORKLOAD ...]   (none: all).
Needs Debian, Python 3.11, a C++ compiler and about 15 GB. On a GPU, the peer is PyTorch.
The peers go into target/peers, or into the virtual environment that PEERS_VENV names, and the language
models into target/gguf or GGUF_FOLDER. Run it with nothing else running.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

import limits

ROOT = Path(__file__).resolve().parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
GGUF = Path(os.environ.setdefault("GGUF_FOLDER", str(TARGET / "gguf")))
GGUF_FILES = ["smollm2-q8_0.gguf", "smollm2-q4_0.gguf", "llama1b-q4_k_m.gguf"]
# llama-cpp-python is built from source, for this processor. A generic build is several times slower.
PACKAGES = """torch transformers sentence-transformers onnx onnxscript onnxruntime openvino jax mlx[cpu]
    ctranslate2 soundfile gguf accelerate llama-cpp-python""".split()
DEBIAN_DATA = {
    "corpus": ("fortunes", Path("/usr/share/games/fortunes/literature")),
    "speech": ("pocketsphinx-testdata", Path("/usr/share/pocketsphinx/test/data/librivox")),
}
DRIVERS = {"gpu": "wgpu", "cuda": "cuda"}

# The workloads that each group of peers.py times.
GROUPS = {
    "arrays": ["sgemm-1024", "small-ops-1000", "fused-map", "per-example-grad"],
    "embed": ["embed-query", "embed-batch"],
    "corpus": ["embed-corpus"],
    "start": ["cold-start"],
    "training": ["train-tiny", "train-cnn", "train-gpt", "train-cnn-uncompiled", "train-gpt-uncompiled"],
    "language": ["prefill-256", "decode-64"],
    "depth": ["decode-64-at-4096"],
    "subsampling": ["subsampling"],
    "conformer": ["conformer"],
    "resnet": ["resnet50"],
    "speech": ["whisper"],
}
# Where leads are narrow, a busy moment could decide a row. These groups run three times, turn about with
# Tallow, and a row is the round with the middle ratio.
REPEATED = {"arrays", "embed", "language", "subsampling", "conformer", "resnet"}


class Row(NamedTuple):
    ratio: float
    ours: float
    best: float
    peer: str


def peers_python() -> Path:
    folder = Path(os.environ.get("PEERS_VENV", TARGET / "peers"))
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    if subprocess.run([python, "-c", "import ctranslate2, llama_cpp, mlx"], capture_output=True).returncode:
        native = os.environ | {"CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"}
        subprocess.run([python, "-m", "pip", "install", *PACKAGES], check=True, stdout=sys.stderr, env=native)
    return python


def install_data(package: str, path: Path) -> None:
    if path.exists():
        return
    if os.geteuid() != 0:
        sys.exit(f"{path} is missing: install Debian's package `{package}`")
    subprocess.run(["apt-get", "update"], check=True, stdout=sys.stderr)
    subprocess.run(["apt-get", "install", "--yes", package], check=True, stdout=sys.stderr)


def prepare(group: str, python: Path) -> list[list[Path]]:
    """Gets a group's data, and gives the arguments of each run of its workloads."""
    if group in DEBIAN_DATA:
        install_data(*DEBIAN_DATA[group])
    if group not in ("language", "depth"):
        return [[]]
    if not all((GGUF / name).exists() for name in GGUF_FILES):
        subprocess.run([python, ROOT / "bench/make_gguf.py", GGUF], check=True, stdout=sys.stderr)
    return [[GGUF / name] for name in GGUF_FILES]


def timings(*command: str | Path) -> list[tuple[str, str, float]]:
    """The workload, peer and milliseconds of each line that a command prints."""
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = [line for line in printed.splitlines() if line.startswith('{"workload"')]
    print(*lines, sep="\n", file=sys.stderr)
    return [(record["workload"], record["peer"], record["ms"]) for record in map(json.loads, lines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--device", default="cpu", help="cpu, gpu, cuda, or one such as cuda:1")
    arguments = parser.parse_args()
    device, driver = ["--device", arguments.device], DRIVERS.get(arguments.device.partition(":")[0], "")
    # PyTorch isn't a peer for the time that a process takes to start.
    known = [name for names in GROUPS.values() for name in names if not (driver and name == "cold-start")]
    wanted = arguments.workloads or known
    if unknown := sorted(set(wanted) - set(known)):
        sys.exit(f"unknown workload {unknown[0]}: choose from {', '.join(known)}")
    python = peers_python()
    build = ["cargo", "build", "--release", "--package", "tallow-bench", "--features", driver]
    subprocess.run(build, cwd=ROOT, check=True)

    rates: dict[str, float] = {}
    rows: dict[str, list[Row]] = {}
    for group, workloads in GROUPS.items():
        chosen = [workload for workload in workloads if workload in wanted]
        if not chosen:
            continue
        # A shared machine's limits come and go, so each is the best of a reading for each group.
        if not driver:
            rates = {name: max(rate, rates.get(name, 0)) for name, rate in limits.measure(TARGET).items()}
        runs = prepare(group, python)
        for _ in range(3 if group in REPEATED else 1):
            theirs = timings(python, ROOT / "bench/peers.py", *device, group)
            for workload, files in itertools.product(chosen, runs):
                [(label, _, ours)] = timings(TARGET / "release/tallow-bench", *device, workload, *files)
                best, peer = min(
                    (ms, peer) for name, peer, ms in theirs if name == label.removesuffix("-uncompiled")
                )
                rows.setdefault(label, []).append(Row(best / ours, ours, best, peer))
    print(rates, file=sys.stderr)
    print("| Workload | Tallow, ms | Fastest peer | Its ms | Ratio | Of the limit |\n|-|-:|-|-:|-:|-:|")
    for label, rounds in rows.items():
        ratio, ours, best, peer = sorted(rounds)[len(rounds) // 2]
        share = limits.share(label.removesuffix("-uncompiled"), ours, rates) if rates else ""
        print(f"| `{label}` | {ours:.4g} | {peer} | {best:.4g} | {ratio:.2f}× | {share} |")


if __name__ == "__main__":
    main()
