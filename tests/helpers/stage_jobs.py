"""Small fixed jobs that between them reach every stage. Each has a flow, its options and its input files.

A job may lower `constants`, to reach stages that only a large input needs.

An input whose name reaches a stage lies in memory://, where it has the same full name on every machine.
"""

import json
import random

from helpers.support import WORDS, sentences


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


def _tokenizer():
    """It has fairseq's first four ids, so that a dictionary is written, and it lacks one of the words."""
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *WORDS[1:]]
    model = {"type": "WordLevel", "vocab": {token: id for id, token in enumerate(tokens)}, "unk_token": "<unk>"}
    return json.dumps({"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model})


def _tlm():
    sources, targets = sentences(16, 0), sentences(16, 1)
    inputs = {
        "memory://job/a.txt": _lines([*sources, "", sources[0], "mill", "the </s> mill"]),
        "memory://job/b.txt": _lines([*targets, "Korn", targets[0], "mill", "Korn über Nacht"]),
        "memory://job/held.txt": _lines([sources[3]]),
        "tokenizer.json": _tokenizer(),
    }
    options = {
        "input_src": "memory://job/a.txt",
        "input_trg": "memory://job/b.txt",
        "exclude": "memory://job/held.txt",
        "dedup": True,
        "max_ratio": 6,
    }
    options |= {"model_name": "tokenizer.json", "bos_token": "<s>", "eos_token": "</s>", "max_pos": 12}
    options |= {"shuffle": False, "special_tokens": "text"}
    return {"flow": "tlm", "options": options | {"output": "out", "shard_size": "1kB"}, "inputs": inputs}


def _translation():
    job = _tlm()
    unused = ("model_name", "bos_token", "eos_token", "max_pos")
    job["options"] = {name: value for name, value in job["options"].items() if name not in unused}
    job["options"] |= {
        "layout": "translation",
        "languages": ["qq", "zz"],
        "train_tokenizer": 310,
        "valid_fraction": 0.2,
    }
    job["options"]["steps"] = ["ratio,max=9", "numbers,max_conflicts=9,max_unmatched_per_word=9", "near_duplicates"]
    return job


def _tlm_mixture(**options):
    job = _tlm()
    job["inputs"]["memory://job/pairs.tsv"] = _lines(map("\t".join, zip(sentences(4, 5), sentences(4, 6), strict=True)))
    sides = ",".join(job["options"].pop(side) for side in ("input_src", "input_trg"))
    job["options"] |= {"sources": [f"a={sides}", "b=memory://job/pairs.tsv"], "alpha": 0.5, "shuffle": True, **options}
    return job


def _tlm_filtered():
    job = _tlm()
    job["inputs"]["rules.py"] = "def keep(source, target):\n    return source != target and (source[:20], target)\n"
    job["options"] |= {"filter": "rules:keep", "filter_version": "1"}
    return job


def _tlm_records():
    """Each file has a broken record, and a line that is no record."""
    pairs = list(zip(sentences(3, 7), sentences(3, 8), strict=True))
    inputs = {
        "memory://job/a.csv": _lines(["id,en,de", *(f'1,"{en}","{de}\nKorn"' for en, de in pairs), "2,mill"]),
        "memory://job/b.jsonl": _lines(["{}", "", *(json.dumps({"en": en, "de": de}) for en, de in pairs)]),
        "memory://job/c.tsv": _lines(["de\ten", "mill", "", *map("\t".join, pairs)]),
    }
    options = {"input_pairs": list(inputs), "columns": ["en", "de"], "on_error": "skip", "output": "out"}
    options |= {"model_name": "tokenizer.json", "bos_token": "<s>", "eos_token": "</s>"}
    return {"flow": "tlm", "options": options, "inputs": inputs | {"tokenizer.json": _tokenizer()}}


def _corpus(output_format):
    texts = sentences(14, 2)
    lines = [*(json.dumps({"text": text}, ensure_ascii=False) for text in [*texts, "", texts[0]]), "{broken"]
    options = {"input": "memory://job/in.jsonl", "tokenizer": "tokenizer.json", "append_eod": True, "eod_token": "</s>"}
    options |= {"format": output_format, "dedup": True, "valid_fraction": 0.3, "on_error": "skip"}
    inputs = {"memory://job/in.jsonl": _lines(lines), "tokenizer.json": _tokenizer()}
    return {"flow": "corpus", "options": options | {"output": "out", "shard_size": "1kB"}, "inputs": inputs}


def _mixture(**options):
    """Its shards are so small that the shuffle takes two rounds."""
    inputs = {"a.txt": _lines(sentences(10, 3)), "b.txt": _lines(sentences(4, 4))}
    inputs["vocab.txt"] = _lines(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    options |= {"sources": ["a=a.txt", "b=b.txt"], "weights": ["a=1", "b=2"], "shuffle": True}
    options |= {"tokenizer": "vocab.txt#cased", "output": "out", "shard_size": "300B"}
    return {"flow": "corpus", "options": options, "inputs": inputs}


def _keeping_empty(texts=("a mill", "", "grinds"), **more):
    inputs = {"memory://job/in.jsonl": _lines(json.dumps({"text": text}) for text in texts)}
    options = {
        "input": "memory://job/in.jsonl",
        "tokenizer": "bytes",
        "append_eod": True,
        "keep_empty": True,
        "output": "out",
    }
    options |= more
    return {"flow": "corpus", "options": options, "inputs": inputs}


def _filters():
    texts = [" ".join(f"w{number}x{word}" for word in range(30)) for number in range(8)]
    lines = [*texts, f"{texts[0]} more", texts[1].upper(), texts[2], "水车转动，水车不停地转动", "drop me"]
    inputs = {
        "memory://job/in.txt": _lines(lines),
        "memory://job/held.txt": _lines([texts[3]]),
        "tokenizer.json": _tokenizer(),
    }
    inputs["rules.py"] = "def keep(text):\n    return 'drop' not in text and text.replace('w7', 'mill ')\n"
    options = {
        "input": "memory://job/in.txt",
        "filter": "rules:keep",
        "exclude": "memory://job/held.txt",
        "near_dedup": True,
    }
    options |= {
        "filter_version": "1",
        "dedup": True,
        "tokenizer": "tokenizer.json",
        "output": "out",
        "shard_size": "1kB",
    }
    return {"flow": "corpus", "options": options, "inputs": inputs}


def _whole_files():
    """One is too short, one is a copy, and one has an address to hide."""
    texts = [f"# {text}\nmill = {number}\n" for number, text in enumerate(sentences(4, 9))]
    texts += ["pass\n", texts[0], "# Write to miller@example.org about the mill.\n"]
    inputs = {f"memory://job/code/{number}.py": text for number, text in enumerate(texts)}
    options = {"input": list(inputs), "steps": ["length,min_words=3", "pii"], "dedup": True}
    return {"flow": "corpus", "options": options | {"format": "parquet", "output": "out"}, "inputs": inputs}


def _conversations():
    """One is too long to keep a label, some are truncated, and one has no answer."""
    texts = [*zip(sentences(8, 5), sentences(8, 6), strict=True), ("mill",)]
    chats = [
        [{"from": who, "value": text} for who, text in zip(("human", "gpt"), each, strict=False)] for each in texts
    ]
    inputs = {"memory://job/in.jsonl": _lines(json.dumps({"turns": turns}) for turns in chats)}
    inputs["tokenizer.json"] = _tokenizer()
    inputs["chat.jinja"] = "{% for turn in messages %}<s> {{ turn.content }} </s> {% endfor %}"
    options = {"input": "memory://job/in.jsonl", "tokenizer": "tokenizer.json", "output": "out", "on_error": "skip"}
    inputs["chat_rules.py"] = (
        "def keep(turns):\n    return [turns[0] | {'content': turns[0]['content'][:30]}, *turns[1:]]\n"
    )
    options |= {"filter": "chat_rules:keep", "filter_version": "1"}
    options |= {"chat_key": "turns", "chat_template": "chat.jinja", "pack": "whole", "seq_len": 20}
    return {"flow": "corpus", "options": options, "inputs": inputs}


def _atoms(**more):
    rng, lines = random.Random(0), []
    for frame in range(24):
        elements = rng.choices("HCO", k=rng.randint(2, 4))
        cell = 'Lattice="6 0 0 0 4 0 0 0 4" ' if frame % 3 == 0 else ""
        header = f"REF_energy={-len(elements) - rng.random():.4f} config_type=kind{frame % 2} run={frame // 3}"
        lines += [len(elements), f"{cell}Properties=species:S:1:pos:R:3:REF_forces:R:3 {header}"]
        for place, element in enumerate(elements):
            values = (1.5 * place, 0, 0, 50 if frame == 7 else 0, 0, 0)
            lines.append(" ".join([element, *(f"{value + rng.random() / 4:.3f}" for value in values)]))
    options = {"train_file": "memory://job/in.xyz", "E0s": "average", "compute_statistics": True, "split_by": "run"}
    options |= {"max_force": 10, "valid_fraction": 0.25, "config_type_weights": '{"kind1": 2}', "num_process": 1}
    return {
        "flow": "atoms",
        "options": options | {"h5_prefix": "out/", "shard_size": "4kB"} | more,
        "inputs": {"memory://job/in.xyz": _lines(lines)},
    }


def _atoms_selected():
    job = _atoms(format=["deepmd", "nep"], select=8, select_against="memory://job/known.xyz")
    job["inputs"]["memory://job/known.xyz"] = "2\n\nH 0 0 0\nO 0 0 1.5\n"
    return job


def _atoms_cleaned():
    job = _atoms()
    text = job["inputs"]["memory://job/in.xyz"]
    job["inputs"] |= {f"memory://job/in{copy}.xyz": text.replace("\nH 0.", f"\nH 0.{copy}") for copy in (1, 2)}
    job["options"] |= {"train_file": "memory://job/in*.xyz", "split_by": "@file", "split": "stable", "max_force": 0}
    job["options"] |= {"valid_fraction": 0.5, "drop": ["duplicates"], "config_types": ["kind1"], "shard_size": "1MB"}
    job["options"]["steps"] = ["frame_rules:Size,min_atoms=3"]
    job["inputs"]["frame_rules.py"] = (
        "from shardmill.steps.base import Measure, step\n@step(version=1)\nclass Size(Measure):\n"
        "    min_atoms: int = 1\n    def measure(self, batch):\n        return {'atoms': batch.atoms}\n"
    )
    return job


def _atoms_dynamics():
    """A trajectory over several shards, with enough validation frames to list."""
    text = "".join(f"2\nREF_energy={-step}\nH {step / 80} 0 0\nH {step / 80} 0 0.75\n" for step in range(100))
    options = {"train_file": "memory://job/md.xyz", "valid_fraction": 0.4, "format": "extxyz", "shard_size": "2kB"}
    return {"flow": "atoms", "options": options | {"h5_prefix": "out/"}, "inputs": {"memory://job/md.xyz": text}}


def _heads():
    job = _atoms()
    text = job["inputs"]["memory://job/in.xyz"].replace("config_type=kind", "head=level")
    config = "heads: {level0: {E0s: foundation}, level1: {}}\n"
    options = job["options"] | {"train_config": "memory://job/own.yaml", "h5_prefix": "memory://job/out/"}
    return job | {"options": options, "inputs": {"memory://job/in.xyz": text, "memory://job/own.yaml": config}}


def _vasp_runs():
    def structure(x):
        basis = '<crystal><varray name="basis"><v>4 0 0</v><v>0 4 0</v><v>0 0 4</v></varray></crystal>'
        return f'{basis}<varray name="positions"><v>{x} 0 0</v></varray></structure>'

    def step(number):
        energy = f'<energy><i name="e_fr_energy">{-number}</i><i name="e_0_energy">{-number}</i></energy>'
        return f"<calculation><scstep>{energy}</scstep><structure>{structure(number / 8)}{energy}</calculation>"

    run = (
        '<modeling><kpoints><varray name="kpointlist"/><varray name="weights"/></kpoints>'
        '<parameters><i name="EDIFF">3.5</i><i type="int" name="NELM">1</i></parameters>'
        '<atominfo><array name="atoms"><set><rc><c>H</c></rc></set></array></atominfo>'
        f'<structure name="initialpos">{structure(0)}{"".join(map(step, range(1, 5)))}</modeling>'
    )
    inputs = {"memory://job/a/vasprun.xml": run[:-50], "memory://job/b/OUTCAR": "x", "memory://job/c/vasprun.xml": run}
    options = {"train_file": list(inputs), "energy_key": "energy", "on_error": "skip", "valid_fraction": 0.3}
    return {"flow": "atoms", "options": options | {"h5_prefix": "out/"}, "inputs": inputs}


def _asm(**options):
    inputs = {}
    for split, numbers in ("train", range(12)), ("valid", (3, 40)):
        inputs[f"in/{split}.asm"] = _lines(f"mov eax , {7 * number:#x} ; imul eax , ebx ; ret" for number in numbers)
        inputs[f"in/{split}.eqn"] = _lines(f"x * {7 * number}" for number in numbers)
    if "tokenizer" in options:
        inputs[options["tokenizer"]] = _tokenizer()
    return {"flow": "asm", "options": {"input": "in", "output": "out", **options}, "inputs": inputs}


JOBS = {
    "tlm": _tlm(),
    "tlm with many records": _tlm() | {"constants": {"shardmill.arrange.repeats.RECORDS_PER_TASK": 1}},
    "tlm mixed": _tlm_mixture(),
    "tlm mixed for XlCo": _tlm_mixture(layout="xlco"),
    "tlm for translation": _translation(),
    "tlm filtered": _tlm_filtered(),
    "tlm from records": _tlm_records(),
    "corpus for fairseq": _corpus("fairseq"),
    "corpus as JSONL": _corpus("jsonl"),
    "corpus mixed and packed": _mixture(pack="whole", seq_len=16, total_tokens="2k"),
    "corpus in blocks": _mixture(format="infoxlm", seq_len=16, total_tokens="200"),
    "corpus with its empty documents": _keeping_empty(),
    "corpus as Megatron's script": _keeping_empty([["a mill", "", "grinds"], "", []], legacy="megatron"),
    "corpus for nanoGPT": _corpus("nanogpt"),
    "corpus filtered": _filters(),
    "corpus of whole files, as text": _whole_files(),
    "corpus of conversations": _conversations(),
    "atoms": _atoms(),
    "atoms in ASE's formats": _atoms(format=["extxyz", "aselmdb"]),
    "atoms selected, for DeePMD and NEP": _atoms_selected(),
    "atoms cleaned": _atoms_cleaned(),
    "atoms from dynamics": _atoms_dynamics(),
    "atoms from VASP runs": _vasp_runs(),
    "atoms in other units": _atoms(energy_unit="kcal/mol", length_unit="Bohr", forces_are_gradients=True),
    "atoms with two heads": _heads(),
    "asm": _asm(vocab_size=280),
    "asm on the reference engine": _asm(vocab_size=280, engine="reference"),
    "asm that is already tokenized": _asm(tokenizer="none"),
    "asm with a saved tokenizer": _asm(tokenizer="tokenizer.json"),
}
