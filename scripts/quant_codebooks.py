"""Writes the tables of points that define GGML's IQ1, IQ2 and IQ3 types, a signed byte a coordinate.

python scripts/quant_codebooks.py
"""

from pathlib import Path

import numpy as np
from gguf.quants import IQ1_S, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS

TARGET = Path(__file__).resolve().parents[1] / "crates/tallow-kernels/src/quant/codebooks.bin"


def main() -> None:
    with TARGET.open("wb") as target:
        for kind in [IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ1_S]:
            kind.init_grid()
            target.write(kind.grid.astype(np.int8).tobytes())


if __name__ == "__main__":
    main()
