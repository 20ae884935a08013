"""Times ASE less its start-up. `SOURCE TARGET` copies the frames to an .xyz or .aselmdb file, and prints seconds."""

import sys
import time

import ase.db
import ase.io
import ase.io.extxyz
import ase_db_backends.aselmdb  # noqa: F401

if __name__ == "__main__":
    source, target = sys.argv[1:]
    began = time.perf_counter()
    if target.endswith(".xyz"):
        ase.io.write(target, ase.io.read(source, ":"))
    else:
        with ase.db.connect(target) as database:
            for atoms in ase.io.iread(source, ":"):
                database.write(atoms, data=atoms.info)
    print(time.perf_counter() - began)
