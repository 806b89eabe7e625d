#!/usr/bin/env python3
"""Times the Python peers on the workloads of docs/performance.md, one JSON line each.

Usage: peers.py [--device D] [GROUP ...]   (no group: all). Each peer runs in a process of its own,
so that one peer's spinning threads never slow another. On a GPU, only PyTorch runs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
DEPTH = 4096
rng = np.random.default_rng(0)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP")
parser.add_argument("--device", default="cpu", help="cpu, cuda, cuda:1, or gpu for whichever PyTorch has")
parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
ARGUMENTS = parser.parse_args()


def use_device(name: str) -> None:
    """Has PyTorch make all its tensors on a GPU, and multiply in full precision as Tallow does."""
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    kind, _, index = name.partition(":")
    if found is None or kind not in ("gpu", found.type):
        sys.exit(f"PyTorch has no device {name}")
    torch.accelerator.set_device_index(int(index or 0))
    torch.set_default_device(f"{found.type}:{index or 0}")
    torch.backends.cudnn.allow_tf32 = False


def wait() -> None:
    if ARGUMENTS.device != "cpu":
        sys.modules["torch"].accelerator.synchronize()


def report(workload: str, peer: str, run: Callable[[], object], seconds: float = 2.5) -> None:
    run(), run()
    wait()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        wait()
        times.append(time.perf_counter() - start)
    ms = round(statistics.median(times) * 1e3, 3)
    print(json.dumps({"workload": workload, "peer": peer, "ms": ms}), flush=True)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def inference(kind: str, peer: str) -> None:
    """Runs one network in PyTorch, or exported to ONNX Runtime or OpenVINO, all in f32."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    if kind == "embed":
        net = transformers.AutoModel.from_pretrained(MINILM)
        cases = {"embed-query": (1, 12), "embed-batch": (32, 128)}
        inputs = {name: torch.full(shape, 2000) for name, shape in cases.items()}
    elif kind == "resnet":
        net = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
        inputs = {"resnet50": torch.randn(1, 3, 224, 224)}
    else:
        config = transformers.ParakeetEncoderConfig(
            hidden_size=512, intermediate_size=2048, num_hidden_layers=17, num_attention_heads=8
        )
        net = transformers.ParakeetEncoder(config)
        inputs = {"conformer": torch.randn(1, 1000, 80)}
        if kind == "subsampling":
            net, inputs = net.subsampling, {"subsampling": torch.randn(1, 3000, 80)}

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            out = self.net(x)
            return out if isinstance(out, torch.Tensor) else out[0]

    model = FirstOutput().eval().to(torch.get_default_device())
    for name, x in inputs.items():
        if peer == "torch":
            report(name, peer, partial(model, x))
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/model.onnx"
            torch.onnx.export(model, (x,), path, input_names=["x"], verbose=False)
            if peer == "onnxruntime":
                import onnxruntime

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = THREADS
                session = onnxruntime.InferenceSession(path, options)
                report(name, peer, partial(session.run, None, {"x": x.numpy()}))
            else:
                import openvino

                hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
                request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
                report(name, peer, partial(request.infer, {0: x.numpy()}, share_outputs=True))


def corpus(_: str, peer: str) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    entries = Path("/usr/share/games/fortunes/literature").read_text().split("\n%\n")
    lines = [" ".join(entry.split()) for entry in entries if entry.strip()]
    model = SentenceTransformer(MINILM, device=str(torch.get_default_device()))
    report("embed-corpus", peer, lambda: model.encode(lines))


def torch_training(peer: str) -> None:
    import torch
    from torch import nn
    from torch.nn import functional as F

    wrap = torch.compile if peer == "torch.compile" else lambda f: f

    def train(name: str, net: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
        optimizer = torch.optim.AdamW(net.parameters(), fused=True)
        loss = wrap(lambda: F.cross_entropy(net(x).flatten(0, -2), y.flatten()))

        def step() -> None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()

        report(name, peer, step)

    cnn = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    train("train-cnn", cnn, torch.randn(128, 1, 28, 28), torch.randint(10, (128,)))

    class Gpt(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(256, 128), nn.Parameter(torch.zeros(128, 128))
            self.blocks = nn.ModuleList(
                nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
                for _ in range(4)
            )
            self.head = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 256))
            self.mask = nn.Transformer.generate_square_subsequent_mask(128)

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            x = self.tokens(ids) + self.positions
            for block in self.blocks:
                x = block(x, self.mask, is_causal=True)
            return self.head(x)

    train("train-gpt", Gpt(), torch.randint(256, (16, 128)), torch.randint(256, (16, 128)))
    mlp = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))
    train("train-tiny", mlp, torch.randn(32, 16), torch.randint(4, (32,)))


def jax_training() -> None:
    import jax
    import jax.numpy as jnp

    def train(name: str, net: Callable, shapes: list[tuple[int, ...]], x: np.ndarray) -> None:
        labels = jnp.zeros((len(x), 1), jnp.int32)

        def loss(params: list, x: jax.Array) -> jax.Array:
            return -jnp.take_along_axis(jax.nn.log_softmax(net(params, x)), labels, 1).mean()

        def adamw(state: list, x: jax.Array) -> list:
            grads = jax.grad(loss)([p for p, _, _ in state], x)
            moments = [
                (p, 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g)
                for (p, m, v), g in zip(state, grads, strict=True)
            ]
            return [(p * (1 - 1e-5) - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v) for p, m, v in moments]

        step, batch = jax.jit(adamw), jnp.asarray(x)
        state = [(jnp.asarray(normal(*s) * 0.05), jnp.zeros(s), jnp.zeros(s)) for s in shapes]
        report(name, "jax", lambda: jax.block_until_ready(step(state, batch)))

    def cnn(p: list, x: jax.Array) -> jax.Array:
        for w, b in (p[0:2], p[2:4]):
            x = jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            x = jax.lax.reduce_window(
                jax.nn.relu(x + b), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
            )
        return jax.nn.relu(x.reshape(len(x), -1) @ p[4] + p[5]) @ p[6] + p[7]

    def mlp(p: list, x: jax.Array) -> jax.Array:
        return jnp.tanh(jnp.tanh(x @ p[0] + p[1]) @ p[2] + p[3]) @ p[4] + p[5]

    shapes = [(3, 3, 1, 32), (32,), (3, 3, 32, 64), (64,), (3136, 128), (128,), (128, 10), (10,)]
    train("train-cnn", cnn, shapes, normal(128, 28, 28, 1))
    train("train-tiny", mlp, [(16, 64), (64,), (64, 64), (64,), (64, 4), (4,)], normal(32, 16))


def training(_: str, peer: str) -> None:
    jax_training() if peer == "jax" else torch_training(peer)


def arrays(_: str, peer: str) -> None:
    """The same array programs in each peer, each under the peer's own compiler."""
    if peer == "jax":
        import jax
        import jax.numpy as xp

        array, jit, done, vmap, grad = xp.asarray, jax.jit, jax.block_until_ready, jax.vmap, jax.grad
    elif peer == "mlx":
        import mlx.core as xp

        array, jit, done, vmap, grad = xp.array, xp.compile, xp.eval, xp.vmap, xp.grad
    else:
        import torch as xp

        array, done, vmap, grad = xp.as_tensor, lambda x: x, xp.func.vmap, xp.func.grad
        jit = xp.compile if peer == "torch.compile" else lambda f: f

    a = array(normal(1024, 1024))
    report("sgemm-1024", peer, lambda: done(a @ a))
    x, y = array(normal(4096, 1024)), array(normal(4096, 1024))
    fused = jit(lambda x, y: 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x * x * x))) * y + y)
    report("fused-map", peer, lambda: done(fused(x, y)))
    weights, batch = [array(normal(256, 128) * 0.05), array(normal(128, 10) * 0.05)], array(normal(128, 256))
    per_example = jit(vmap(grad(lambda w, x: ((xp.tanh(x @ w[0]) @ w[1]) ** 2).sum()), (None, 0)))
    report("per-example-grad", peer, lambda: done(per_example(weights, batch)))
    small = array(normal(16))

    def chain() -> None:
        value = small
        for _ in range(1000):
            value = value + small
        done(value)

    if peer != "torch.compile":
        report("small-ops-1000", peer, chain)


def speech(_: str, peer: str) -> None:
    import soundfile
    import transformers

    name = "openai/whisper-tiny"
    audio = np.concatenate(
        [soundfile.read(path, dtype="float32")[0] for path in sorted(SPEECH.glob("*.wav"))]
    )
    processor = transformers.WhisperProcessor.from_pretrained(name)
    if peer == "torch":
        model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        features = partial(processor, audio, sampling_rate=16000, return_tensors="pt")
        report(
            "whisper", peer, lambda: model.generate(features().input_features.to(model.device), language="en")
        )
        return
    import ctranslate2

    prompt = processor.tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        model = ctranslate2.models.Whisper(folder, compute_type=peer.split("-")[1], intra_threads=THREADS)

    def run() -> None:
        mel = processor(audio, sampling_rate=16000, return_tensors="np").input_features
        model.generate(ctranslate2.StorageView.from_array(np.ascontiguousarray(mel)), [prompt], beam_size=1)

    report("whisper", peer, run)


def language(group: str, peer: str) -> None:
    """Every quantized file in $GGUF_FOLDER, on a llama.cpp that pip built for this processor."""
    from llama_cpp import Llama

    def feed(model: Llama, depth: int, steps: int, tokens: int) -> None:
        model.n_tokens = depth
        for _ in range(steps):
            model.eval([100] * tokens)

    options = {"n_threads": THREADS, "n_threads_batch": THREADS, "flash_attn": peer.endswith("flash")}
    for path in sorted(Path(os.environ["GGUF_FOLDER"]).glob("*-q*.gguf")):
        if group == "language":
            model = Llama(str(path), n_ctx=512, verbose=False, **options)
            report(f"prefill-256 {path.name}", peer, partial(feed, model, 0, 1, 256))
            report(f"decode-64 {path.name}", peer, partial(feed, model, 0, 64, 1))
        else:
            model = Llama(str(path), n_ctx=DEPTH + 64, verbose=False, **options)
            feed(model, 0, 1, DEPTH)
            report(f"decode-64-at-{DEPTH} {path.name}", peer, partial(feed, model, DEPTH, 64, 1))


def torch_language(group: str, peer: str) -> None:
    """The same files, which transformers decodes to f16, with a wait for each step's logits."""
    import torch
    import transformers

    torch.set_grad_enabled(False)

    def feed(model: Callable, cache: transformers.DynamicCache, depth: int, steps: int, tokens: int) -> None:
        if extra := cache.get_seq_length() - depth:
            cache.crop(-extra)
        for _ in range(steps):
            model(torch.full((1, tokens), 100), cache=cache, logits_to_keep=1)
            wait()
        if cache.get_seq_length() != depth + steps * tokens:
            sys.exit("this version of transformers ignores the argument `cache`")

    for path in sorted(Path(os.environ["GGUF_FOLDER"]).glob("*-q*.gguf")):
        model = transformers.AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name)
        run = partial(feed, model.to(torch.get_default_device(), torch.float16), transformers.DynamicCache())
        if group == "language":
            report(f"prefill-256 {path.name}", peer, partial(run, 0, 1, 256))
            report(f"decode-64 {path.name}", peer, partial(run, 0, 64, 1))
        else:
            run(0, 1, DEPTH)
            report(f"decode-64-at-{DEPTH} {path.name}", peer, partial(run, DEPTH, 64, 1))


def cold_start(_: str, peer: str) -> None:
    """A new process loads the cached model and embeds one text."""
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        "Xenova/all-MiniLM-L6-v2", allow_patterns=["tokenizer.json", "onnx/model.onnx"]
    )
    program = f"""
import numpy, onnxruntime, tokenizers
ids = numpy.array([tokenizers.Tokenizer.from_file("{folder}/tokenizer.json").encode("a cat").ids[:4]])
feed = dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
onnxruntime.InferenceSession("{folder}/onnx/model.onnx").run(None, feed)
"""
    report("cold-start", peer, lambda: subprocess.run([sys.executable, "-c", program], check=True))


ENGINES = ["torch", "onnxruntime", "openvino"]
GROUPS = {
    "arrays": (arrays, ["torch", "torch.compile", "jax", "mlx"]),
    "embed": (inference, ENGINES),
    "corpus": (corpus, ["sentence-transformers"]),
    "start": (cold_start, ["onnxruntime"]),
    "training": (training, ["torch", "torch.compile", "jax"]),
    "language": (language, ["llama.cpp", "llama.cpp-flash"]),
    "depth": (language, ["llama.cpp", "llama.cpp-flash"]),
    "resnet": (inference, ENGINES),
    "subsampling": (inference, ENGINES),
    "conformer": (inference, ENGINES),
    "speech": (speech, ["torch", "ctranslate2-float32", "ctranslate2-int8"]),
}

if ARGUMENTS.device != "cpu":
    GROUPS |= dict.fromkeys(["language", "depth"], (torch_language, ["torch"]))
    GROUPS = {
        group: (run, [name for name in names if name.startswith(("torch", "sentence-transformers"))])
        for group, (run, names) in GROUPS.items()
    }

if __name__ == "__main__":
    if ARGUMENTS.one:
        if ARGUMENTS.device != "cpu":
            use_device(ARGUMENTS.device)
        GROUPS[ARGUMENTS.one[0]][0](*ARGUMENTS.one)
    else:
        for group in ARGUMENTS.groups or GROUPS:
            for name in GROUPS[group][1]:
                command = [sys.executable, __file__, "--device", ARGUMENTS.device, "--one", group, name]
                if failure := subprocess.run(command).returncode:
                    sys.exit(failure)
