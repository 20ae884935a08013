import pickle
import uuid

import pytest
import s3fs
import torch
from torch.utils.data import DataLoader, StackDataset, Subset

from helpers.jobs import make_job, run_inline
from helpers.object_store import BUCKET
from shardmill.errors import InputError
from shardmill.loaders import AtomFrames, CorpusWindows, FrameCollator, TlmCollator, TlmItems

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def used_datasets(outputs):
    """Each has its files open, as after a look at one item."""
    datasets = TlmItems(f"{outputs}/tlm"), CorpusWindows(f"{outputs}/corpus", 16), AtomFrames(f"{outputs}/atoms")
    for dataset in datasets:
        dataset[0], dataset[-1]
    return datasets


@pytest.fixture
def local(outputs):
    return outputs


@pytest.fixture
def on_s3(outputs, store, monkeypatch):
    url = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    store.put(str(outputs), url, recursive=True)
    for name, value in store.environment.items():
        monkeypatch.setenv(name, value)
    # A cached client would outlive this environment.
    s3fs.S3FileSystem.clear_instance_cache()
    yield url
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("place", ["local", pytest.param("on_s3", marks=pytest.mark.outside)])
def test_workers_read_what_the_parent_reads(outputs, method, place, request):
    # One loader for the three, since a spawned worker takes seconds to import torch.
    sent, own = (
        StackDataset(*(Subset(dataset, range(0, 130, 5)) for dataset in used_datasets(folder)))
        for folder in (request.getfixturevalue(place), outputs)
    )
    read = DataLoader(sent, None, num_workers=2, multiprocessing_context=method, collate_fn=tuple, timeout=120)
    for (item, window, frame), (own_item, own_window, own_frame) in zip(read, own, strict=True):
        assert torch.equal(item, own_item)
        assert torch.equal(window["input_ids"], own_window["input_ids"])
        assert (frame["positions"] == own_frame["positions"]).all()


def test_a_pickle_holds_no_data(outputs):
    for each in *used_datasets(outputs), TlmCollator.for_output(outputs / "tlm"), FrameCollator():
        assert len(pickle.dumps(each)) < 4000
    assert (outputs / "tlm/train.0.idx").stat().st_size > 4000


def test_workers_and_epochs_mask_differently_and_a_seed_repeats_them(outputs):
    same_item = Subset(TlmItems(outputs / "tlm"), [0] * 32)
    collator = TlmCollator.for_output(outputs / "tlm")
    loader = DataLoader(same_item, 16, num_workers=2, multiprocessing_context="fork", collate_fn=collator)

    def two_epochs():
        torch.manual_seed(1)
        return [str(batch["labels"].tolist()) for _ in range(2) for batch in loader]

    masks = two_epochs()
    assert len(set(masks)) == 4
    assert two_epochs() == masks


@pytest.mark.parametrize(("flow", "load"), [("tlm", TlmItems), ("atoms", AtomFrames)])
def test_a_worker_refuses_an_output_that_a_later_run_replaced(flow, load, tmp_path):
    def run(seed):
        extra = {"compute_statistics": False} if flow == "atoms" else {}
        run_inline(flow, make_job(flow, tmp_path / "in", seed), tmp_path / "out", shard_size="1MB", **extra)

    run(0)
    dataset = load(tmp_path / "out")
    dataset[0]
    sent = pickle.dumps(dataset)
    run(1)
    with pytest.raises(InputError, match="was replaced after the dataset was made"):
        pickle.loads(sent)[0]
