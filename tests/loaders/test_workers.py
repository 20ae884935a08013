import pickle

import pytest
import torch
from torch.utils.data import DataLoader, StackDataset, Subset

from jobs import make_job, run_inline
from shardmill.errors import InputError
from shardmill.loaders import AtomFrames, CorpusWindows, FrameCollator, TlmCollator, TlmItems

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def used_datasets(outputs):
    """Each has its files open, as after a look at one item."""
    datasets = TlmItems(outputs / "tlm"), CorpusWindows(outputs / "corpus", 16), AtomFrames(outputs / "atoms")
    for dataset in datasets:
        dataset[0], dataset[-1]
    return datasets


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_the_parent_reads(outputs, method):
    # One loader for the three, since a spawned worker takes seconds to import torch.
    together = StackDataset(*(Subset(dataset, range(0, 130, 5)) for dataset in used_datasets(outputs)))
    read = list(DataLoader(together, None, num_workers=2, multiprocessing_context=method, collate_fn=tuple))
    for (item, window, frame), (own_item, own_window, own_frame) in zip(read, together, strict=True):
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
