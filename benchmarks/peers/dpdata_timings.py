"""Converts with dpdata, and prints the seconds without start-up. Arguments: input, its format, output, its format."""

import sys
import time
from pathlib import Path

import dpdata

source, source_format, target, target_format = sys.argv[1:]
began = time.perf_counter()
if source_format == "extxyz":
    systems = dpdata.MultiSystems.from_file(source, source_format)
else:
    folders = (str(path.parent) for path in Path(source).rglob("type.raw"))
    systems = dpdata.MultiSystems(*(dpdata.LabeledSystem(folder, source_format) for folder in folders))
systems.to(target_format, target)
print(time.perf_counter() - began)
