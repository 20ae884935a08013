import pytest

from helpers.jobs import make_job, run_inline
from shardmill.errors import InputError
from shardmill.options.jobs import read_jobs
from shardmill.storage.files import read_bytes

DEEP = {"lists": "[" * 100_000 + "]" * 100_000, "mappings": '{"1":' * 100_000 + "1" + "}" * 100_000}


@pytest.fixture(params=DEEP)
def deep_file(request, tmp_path):
    (tmp_path / "deep.json").write_text(DEEP[request.param])
    return tmp_path / "deep.json"


@pytest.mark.parametrize("option", ["config", "E0s"])
def test_a_deep_file_is_refused_by_name(deep_file, tmp_path, option):
    with pytest.raises(InputError, match=r"deep\.json: a value is nested too deeply"):
        run_inline("atoms", make_job("atoms", tmp_path), tmp_path / "out", **{option: deep_file})


def test_a_deep_jobs_file_is_refused_by_name(deep_file):
    with pytest.raises(InputError, match=r"deep\.json: a value is nested too deeply"):
        read_jobs(str(deep_file), read_bytes)


@pytest.mark.parametrize("option", ["E0s", "config_type_weights", "atomic_numbers"])
@pytest.mark.parametrize("text", [*DEEP.values(), "-" * 100_000 + "1"], ids=[*DEEP, "signs"])
def test_a_deep_literal_gets_a_short_refusal(tmp_path, option, text):
    with pytest.raises(InputError, match=f"--{option}: expected") as refusal:
        run_inline("atoms", make_job("atoms", tmp_path), tmp_path / "out", **{option: text})
    assert len(str(refusal.value)) < 400
