"""Writes the names of ImageNet-1k's classes, for timm's models, whose files have none.

python scripts/imagenet_labels.py
"""

from pathlib import Path

from timm.data import ImageNetInfo

TARGET = Path(__file__).resolve().parents[1] / "crates/tallow-models/src/vision/imagenet.txt"
CREDIT = """\
# The 1,000 classes of the ImageNet Large Scale Visual Recognition Challenge (Russakovsky et al., 2015),
# in the order of their synsets, as timm lists them. The names are WordNet's.
# WordNet 3.0 Copyright 2006 by Princeton University. https://wordnet.princeton.edu/license-and-commercial-use
"""


def main() -> None:
    info = ImageNetInfo("imagenet-1k")
    names = [info.index_to_description(index) for index in range(info.num_classes())]
    TARGET.write_text(CREDIT + "\n".join(names) + "\n")


if __name__ == "__main__":
    main()
