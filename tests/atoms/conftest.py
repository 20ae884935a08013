import ase.io
import pytest

from flows.atoms import atoms


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the atoms flow on the given structures, or on those of the last call."""
    monkeypatch.chdir(tmp_path)

    def run(train=None, valid=None, test=None, **options):
        for role, structures in {"train": train, "valid": valid, "test": test}.items():
            if structures:
                ase.io.write(f"{role}.xyz", structures)
        given = {f"{path.stem}_file": path.name for path in tmp_path.glob("*.xyz")}
        summary = atoms(**given | {"h5_prefix": "out/", "runner": "inline"} | options)
        return summary | {"findings": [text.replace(f"{tmp_path}/", "") for text in summary["findings"]]}

    return run
