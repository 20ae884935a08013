"""Runs InfoXLM's trainer with a tiny model on a CPU, and prints how many examples each of its folders supplies.

Its `fairseq` and `src-infoxlm` folders must be on PYTHONPATH.
"""

import json

import numpy as np
import torch

# The trainer dates from before NumPy 1.24, and two of its tasks assume a GPU.
np.float = float
torch.Tensor.cuda = lambda tensor: tensor
torch.Tensor.half = torch.Tensor.float

import infoxlm  # noqa: E402, F401
from fairseq.models import ARCH_CONFIG_REGISTRY  # noqa: E402
from fairseq_cli.train import cli_main  # noqa: E402
from infoxlm.data.dict_dataset import DictDataset  # noqa: E402


def tiny(architecture):
    def configure(args):
        args.encoder_layers = args.encoder_attention_heads = 1
        args.encoder_embed_dim = args.encoder_ffn_embed_dim = 8
        architecture(args)

    return configure


def report_sizes(self, folders):
    combine(self, folders)
    print("examples:", json.dumps({"epoch": len(self), **{name: len(each) for name, each in folders.items()}}))


if __name__ == "__main__":
    ARCH_CONFIG_REGISTRY.update({name: tiny(each) for name, each in ARCH_CONFIG_REGISTRY.items()})
    combine, DictDataset.__init__ = DictDataset.__init__, report_sizes
    cli_main()
