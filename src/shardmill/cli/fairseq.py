"""`shardmill fairseq`: the command line of fairseq-preprocess, as options of the asm flow."""

from collections.abc import Sequence
from typing import Any

from shardmill.cli import OLD_COMMANDS
from shardmill.cli.old_flags import OldParser, require_mmap, split_off_ours, unsupported
from shardmill.errors import InputError
from shardmill.options.asm import AsmOptions
from shardmill.options.declare import declared

FLOW = "asm"

# The options that have the same name and meaning in both.
_SHARED = (
    *("trainpref", "validpref", "testpref", "thresholdsrc", "thresholdtgt", "nwordssrc", "nwordstgt"),
    *("srcdict", "tgtdict", "joined_dictionary", "only_source", "padding_factor", "dict_only", "workers"),
)
# Every command of fairseq takes these, and fairseq-preprocess uses none of them.
_UNUSED_SWITCHES = """
    --no-progress-bar --azureml-logging --cpu --tpu --bf16 --memory-efficient-bf16 --fp16 --memory-efficient-fp16
    --fp16-no-flatten-grads --on-cpu-convert-precision --amp --profile --reset-logging --suppress-crashes
    --use-plasma-view
"""
_UNUSED_WITH_VALUES = """
    --log-interval --log-format --log-file --aim-repo --aim-run-hash --tensorboard-logdir --wandb-project --seed
    --fp16-init-scale --fp16-scale-window --fp16-scale-tolerance --min-loss-scale --threshold-loss-scale
    --amp-batch-retries --amp-init-scale --amp-scale-window --empty-cache-freq --all-gather-list-size
    --model-parallel-size --quantization-config-path --plasma-path --checkpoint-suffix --checkpoint-shard-count
    --criterion --tokenizer --bpe --optimizer --lr-scheduler --scoring
"""
# A task matters only through the dictionary that it builds or loads.
_TASKS_WITH_OWN_DICTIONARY = (
    *("cross_lingual_lm", "legacy_masked_lm", "translation_from_pretrained_xlm"),
    *("sentence_prediction", "sentence_prediction_adapters", "sentence_ranking"),
)


def jobs_of(arguments: Sequence[str]) -> list[dict[str, Any]]:
    ours, rest = split_off_ours(arguments)
    flags = _parser().parse_args(rest)
    require_mmap(flags.dataset_impl)
    if flags.task in _TASKS_WITH_OWN_DICTIONARY:
        unsupported(f"--task {flags.task}", "That task uses its own dictionary class.")
    if flags.user_dir and flags.task != "translation":
        unsupported(
            f"--user-dir with --task {flags.task}", "If that task uses fairseq's standard dictionary, leave both out."
        )
    if not (flags.source_lang and flags.target_lang) and (flags.joined_dictionary or not flags.only_source):
        raise InputError(
            "Give --source-lang and --target-lang. "
            "To process only the source side, give --only-source without --joined-dictionary."
        )
    if not (flags.trainpref or flags.validpref or flags.testpref):
        raise InputError("Give --trainpref, --validpref or --testpref.")
    options = {name: getattr(flags, name) for name in _SHARED}
    # fairseq spells a missing target language as None in its file names.
    options |= {"source_lang": flags.source_lang or "", "target_lang": flags.target_lang or "None"}
    return [options | {"output": flags.destdir, "tokenizer": "none", "keep_earlier": True} | ours]


def _parser() -> OldParser:
    parser = OldParser("fairseq", OLD_COMMANDS["fairseq"])
    parser.add_argument("-s", "--source-lang", metavar="SRC", help="Suffix of the source files.")
    parser.add_argument("-t", "--target-lang", metavar="TARGET", help="Suffix of the target files.")
    parser.add_argument("--destdir", default="data-bin", metavar="DIR", help="The output folder. Default: data-bin.")
    for option in (declared(AsmOptions)[name] for name in _SHARED):
        shape: dict[str, Any] = {"metavar": "PATH" if option.is_path else "N"}
        shape = {"action": "store_true"} if option.type is bool else shape
        parser.add_argument(f"--{option.name.replace('_', '-')}", help=option.help, **shape)
    parser.add_argument("--dataset-impl", default="mmap", metavar="FORMAT", help="Only mmap is supported.")
    parser.add_argument("--task", default="translation", help="Any task that uses fairseq's standard dictionary.")
    parser.ignore(_UNUSED_SWITCHES, f"{_UNUSED_WITH_VALUES} --user-dir")
    parser.refuse(dict.fromkeys(["--alignfile", "--align-suffix"], "Use fairseq-preprocess for alignments."))
    return parser
