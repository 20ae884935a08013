"""Times MACE less its start-up. `prepare FLAGS...` prints seconds; `read FOLDER...` prints frames a second."""

import glob
import random
import sys
import time

from mace.cli.preprocess_data import main as prepare
from mace.data import HDF5Dataset
from mace.tools import AtomicNumberTable


def read_rate(folder: str) -> float:
    """One shard, in random order as in training. Each call opens it anew."""
    dataset = HDF5Dataset(sorted(glob.glob(f"{folder}/*"))[0], r_max=5.0, z_table=AtomicNumberTable(list(range(1, 90))))
    order = random.Random(0).sample(range(len(dataset)), min(len(dataset), 500))
    began = time.process_time()
    for index in order:
        dataset[index]
    return len(order) / (time.process_time() - began)


if __name__ == "__main__":
    if sys.argv.pop(1) == "prepare":
        began = time.perf_counter()
        prepare()
        print(time.perf_counter() - began)
    else:
        rounds = [[read_rate(folder) for folder in sys.argv[1:]] for _ in range(5)]
        print(*map(max, zip(*rounds, strict=True)))
