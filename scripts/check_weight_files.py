"""Checks that Tallow and each format's own library read each other's files, in every pairing.

python scripts/check_weight_files.py target/debug/tallow
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from safetensors.torch import load_file as load_for_torch

Arrays = dict[str, np.ndarray]
GRAPH = Path(__file__).resolve().parents[1] / "crates/tallow-io/tests/fixtures/version_1.tallow"


def tallow(*arguments: object) -> None:
    subprocess.run([sys.argv[1], *map(str, arguments)], check=True)


def save_gguf(arrays: Arrays, path: Path, kinds: dict[str, gguf.GGMLQuantizationType] | None = None) -> None:
    writer = gguf.GGUFWriter(path, "test")
    writer.add_custom_alignment(256)
    for name, array in arrays.items():
        writer.add_tensor(name, array, raw_dtype=(kinds or {}).get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def load_gguf(path: Path) -> Arrays:
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


def save_torch(arrays: Arrays, path: Path) -> None:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    torch.save(tensors, path, _use_new_zipfile_serialization=path.suffix == ".pt")


WRITERS: dict[str, Callable[[Arrays, Path], None]] = {
    "safetensors": save_file,
    "gguf": save_gguf,
    "npz": lambda arrays, path: np.savez_compressed(path, allow_pickle=False, **arrays),
    "pt": save_torch,
    "pth": save_torch,
}
READERS: list[tuple[str, Callable[[Path], Arrays]]] = [
    ("safetensors", load_file),
    ("safetensors", lambda path: {name: tensor.numpy() for name, tensor in load_for_torch(path).items()}),
    ("gguf", load_gguf),
    ("npz", lambda path: dict(np.load(path))),
]


def assert_same(actual: Arrays, expected: Arrays) -> None:
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)


def converted(source: Path) -> Iterator[tuple[str, Arrays]]:
    for extension, read in READERS:
        target = source.with_name(f"out.{extension}")
        tallow("convert", source, target)
        yield extension, read(target)


def check_dense(folder: Path, random: np.random.Generator) -> None:
    dtypes = "float16 float32 float64 int8 int16 int32 int64".split()
    shapes = [(5,), (700, 600), (2, 3, 4, 5), (0, 3), ()]
    arrays = {f"é/{d}.{s}": np.array(random.normal(0, 30, s)).astype(d) for d in dtypes for s in shapes}
    for extension, write in WRITERS.items():
        write(arrays, folder / f"in.{extension}")
        for _, actual in converted(folder / f"in.{extension}"):
            assert_same(actual, arrays)
    for dtype in [*dtypes, "bool", "uint8", "uint64", "complex64"]:
        array = random.uniform(0, 99, (2, 3, 4)).astype(dtype)
        np.save(folder / "in.npy", np.asfortranarray(array.astype(array.dtype.newbyteorder(">"))))
        tallow("convert", folder / "in.npy", folder / "out.npy")
        assert_same({dtype: np.load(folder / "out.npy")}, {dtype: array})


def check_quantized(folder: Path, random: np.random.Generator) -> None:
    blocks, values, kinds = {}, {}, {}
    for kind, (length, size) in gguf.GGML_QUANT_SIZES.items():
        stored = random.integers(0, 256, (2, 3, 4 * size), np.uint8)
        try:
            if length > 1:
                values[kind.name] = gguf.dequantize(stored, kind)
                blocks[kind.name], kinds[kind.name] = stored, kind
        except NotImplementedError:
            pass
    save_gguf(blocks, folder / "in.gguf", kinds)
    for extension, actual in converted(folder / "in.gguf"):
        assert_same(actual, blocks if extension == "gguf" else values)


def check_run(folder: Path) -> None:
    expected = load_file(GRAPH.with_name("version_1_expected.safetensors"))
    np.save(folder / "x.npy", expected["input"])
    tallow("run", GRAPH, "--input", f"input={folder / 'x.npy'}", "--output", folder / "run.npz")
    outputs = np.load(folder / "run.npz")
    np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=1e-5)
    np.testing.assert_array_equal(outputs["best"], expected["scores"].argmax(-1), strict=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        check_dense(Path(scratch), np.random.default_rng(0))
        check_quantized(Path(scratch), np.random.default_rng(0))
        check_run(Path(scratch))
    print("every pairing agrees")
