"""The least time that each workload could take on this machine, from its arithmetic or from its bytes."""

import json
import subprocess
from pathlib import Path

# The resource that bounds a workload, and how much of it the work needs. A multiply-add counts as two
# operations, and convolutions count as direct ones.
WORK: dict[str, tuple[str, float]] = {
    "sgemm-1024": ("f32", 2.147e9),
    "fused-map": ("bytes", 50.3e6),
    "embed-query": ("bytes", 42.5e6),
    "embed-batch": ("f32", 91.8e9),
    "embed-corpus": ("f32", 286e9),
    "train-tiny": ("f32", 1.03e6),
    "train-cnn": ("f32", 3.35e9),
    "train-gpt": ("f32", 10.8e9),
    "prefill-256 smollm2-q8_0.gguf": ("int8", 59e9),
    "prefill-256 smollm2-q4_0.gguf": ("int8", 59e9),
    "prefill-256 llama1b-q4_k_m.gguf": ("int8", 500e9),
    "decode-64 smollm2-q8_0.gguf": ("bytes", 9.14e9),
    "decode-64 smollm2-q4_0.gguf": ("bytes", 5.76e9),
    "decode-64 llama1b-q4_k_m.gguf": ("bytes", 42.8e9),
    "subsampling": ("f32", 3.74e9),
    "conformer": ("f32", 28.0e9),
    "resnet50": ("f32", 8.2e9),
}


def measure(folder: Path) -> dict[str, float]:
    """Each resource's rate a second, from limits.c, which is built in `folder`."""
    program, source = folder / "limits", Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", program], check=True)
    rates: dict[str, float] = json.loads(subprocess.run([program], check=True, capture_output=True).stdout)
    return rates


def share(workload: str, milliseconds: float, rates: dict[str, float]) -> str:
    """How much of the machine's limit a time reaches, or nothing if no one resource bounds the workload."""
    if workload not in WORK:
        return ""
    resource, amount = WORK[workload]
    return f"{amount / rates[resource] / (milliseconds / 1e3):.0%}"
