import subprocess
import sys
import zipfile


def build_wheel(project, folder, *flags):
    """Without the flag `--wheel`, the wheel is built from the sdist."""
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, *flags, project]
    subprocess.run(command, check=True, capture_output=True)
    return zipfile.ZipFile(next(folder.glob("*.whl")))
