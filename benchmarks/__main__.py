import importlib
import os
import sys

from shardmill.options import FLOWS

_FEATURES = ["ways", "training_set", "near_duplicates", "cleaning", "pair_cleaning", "atoms_formats", "reading_back"]
_FEATURES += ["atoms_sources", "selection"]

if __name__ == "__main__":
    if not os.environ.get("SHARDMILL_TEST_DATA"):
        sys.exit("Set SHARDMILL_TEST_DATA to the folder of public data (see docs/development.md).")
    for name in sys.argv[1:] or ["start_up", "tokenizing", *FLOWS, *_FEATURES]:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").main()
