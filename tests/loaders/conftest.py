import pytest
import torch

from helpers.jobs import make_job, run_inline


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(scope="package")
def outputs(tmp_path_factory):
    """The folder that holds each flow's input, and its output under the flow's name."""
    folder = tmp_path_factory.mktemp("loaders")
    extras = {
        "tlm": {"max_pos": 12, "shuffle": False, "shard_size": "1MB"},
        "corpus": {"tokenizer": "bytes", "append_eod": True, "valid_fraction": 0.1, "shard_size": "1MB"},
        "atoms": {"num_process": 12, "compute_statistics": False, "shuffle": False, "shard_size": "1MB"},
    }
    for flow, options in extras.items():
        run_inline(flow, make_job(flow, folder / "in"), folder / flow, **options)
    return folder
