#!/usr/bin/env python3
"""Installs the peers, times them beside Tallow, and prints the table of docs/performance.md.

Usage: compare.py [WORKLOAD ...]   (none: all). Needs Linux, Python 3.11, a C++ compiler and about 10 GB.
The peers go into target/peers, or into the virtual environment that PEERS_VENV names. Run it with nothing
else running.
"""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
CORPUS = Path("/usr/share/games/fortunes/literature")
PACKAGES = ["torch", "transformers", "sentence-transformers", "onnx", "onnxscript", "onnxruntime", "openvino"]
PACKAGES += ["jax", "mlx[cpu]"]

# The workloads that each group of peers.py times.
GROUPS = {
    "arrays": ["sgemm-1024", "small-ops-1000", "fused-map", "per-example-grad"],
    "embed": ["embed-query", "embed-batch"],
    "corpus": ["embed-corpus"],
    "start": ["cold-start"],
    "training": ["train-tiny", "train-cnn", "train-gpt", "train-cnn-uncompiled", "train-gpt-uncompiled"],
}


def peers_python() -> Path:
    folder = Path(os.environ.get("PEERS_VENV", TARGET / "peers"))
    python = folder / "bin/python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    if subprocess.run([python, "-c", "import mlx, openvino, torch"], capture_output=True).returncode:
        subprocess.run([python, "-m", "pip", "install", *PACKAGES], check=True, stdout=sys.stderr)
    return python


def install_corpus() -> None:
    if CORPUS.exists():
        return
    if os.geteuid() != 0:
        sys.exit(f"{CORPUS} is missing: install Debian's package `fortunes`")
    subprocess.run(["apt-get", "update"], check=True, stdout=sys.stderr)
    subprocess.run(["apt-get", "install", "--yes", "fortunes"], check=True, stdout=sys.stderr)


def timings(*command: str | Path) -> list[tuple[str, str, float]]:
    """The workload, peer and milliseconds of each line that a command prints."""
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = [line for line in printed.splitlines() if line.startswith('{"workload"')]
    print(*lines, sep="\n", file=sys.stderr)
    return [(record["workload"], record["peer"], record["ms"]) for record in map(json.loads, lines)]


def main() -> None:
    known = [workload for workloads in GROUPS.values() for workload in workloads]
    wanted = sys.argv[1:] or known
    if unknown := sorted(set(wanted) - set(known)):
        sys.exit(f"unknown workload {unknown[0]}: choose from {', '.join(known)}")
    python = peers_python()
    if "embed-corpus" in wanted:
        install_corpus()
    subprocess.run(["cargo", "build", "--release", "--package", "tallow-bench"], cwd=ROOT, check=True)

    table = ["| Workload | Tallow, ms | Fastest peer | Its ms | Ratio |", "|-|-:|-|-:|-:|"]
    for group, workloads in GROUPS.items():
        chosen = [workload for workload in workloads if workload in wanted]
        theirs = timings(python, ROOT / "bench/peers.py", group) if chosen else []
        for workload in chosen:
            [(_, _, ours)] = timings(TARGET / "release/tallow-bench", workload)
            best, peer = min(
                (ms, peer) for name, peer, ms in theirs if name == workload.removesuffix("-uncompiled")
            )
            table.append(f"| `{workload}` | {ours:.4g} | {peer} | {best:.4g} | {best / ours:.2f}× |")
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
