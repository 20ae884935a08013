"""Every released name that has moved, and where it is now. `module:name` is a name inside a module.

`flows.x` and `tasks.x` need no row while they are `shardmill.flows.x` and `shardmill.tasks.x`.
"""

RETIRED = "shardmill.compatibility.retired"
RETIRED_ATOMS = "shardmill.compatibility.retired_atoms"

# Modules that moved whole. The released name gives the very same module.
MOVED_MODULES: dict[str, str] = {
    "flows.commands.clean": "shardmill.cli.clean",
    "flows.commands.inspect_data": "shardmill.cli.inspect_data",
    "flows.commands.serve": "shardmill.cli.serve",
    "flows.commands.verify": "shardmill.cli.verify",
    "shardmill.outputs.finding": "shardmill.outputs.locating",
    "shardmill.runtime.artifacts": "shardmill.runtime.prefect.artifacts",
    "shardmill.runtime.children": "shardmill.children",
    "shardmill.runtime.cluster": "shardmill.runtime.stages.cluster",
    "shardmill.runtime.deployments": "shardmill.runtime.serving.deployments",
    "shardmill.runtime.early_server": "shardmill.runtime.prefect.early_server",
    "shardmill.runtime.finish": "shardmill.runtime.flow.finish",
    "shardmill.runtime.interrupts": "shardmill.cli.interrupts",
    "shardmill.runtime.launcher": "shardmill.runtime.serving.launcher",
    "shardmill.runtime.local_cluster": "shardmill.runtime.stages.local_cluster",
    "shardmill.runtime.pipeline": "shardmill.runtime.flow.pipeline",
    "shardmill.runtime.plan": "shardmill.runtime.flow.plan",
    "shardmill.runtime.pool": "shardmill.runtime.stages.pool",
    "shardmill.runtime.prefect_internals": "shardmill.runtime.prefect.internals",
    "shardmill.runtime.prefect_runner_internals": "shardmill.runtime.prefect.runner_internals",
    "shardmill.runtime.prefect_server_internals": "shardmill.runtime.prefect.server_internals",
    "shardmill.runtime.progress": "shardmill.runtime.stages.progress",
    "shardmill.runtime.run": "shardmill.runtime.stages.run",
    "shardmill.runtime.runners": "shardmill.runtime.stages.runners",
    "shardmill.runtime.server": "shardmill.runtime.prefect.server",
    "shardmill.runtime.session": "shardmill.runtime.flow.session",
    "shardmill.runtime.settings": "shardmill.runtime.flow.settings",
    "shardmill.runtime.stage": "shardmill.runtime.stages.stage",
    "shardmill.runtime.ui_server": "shardmill.runtime.serving.ui_server",
    "shardmill.runtime.worker": "shardmill.runtime.stages.worker",
    "shardmill.storage.aligned": "shardmill.storage.inputs.aligned",
    "shardmill.storage.assemble": "shardmill.storage.publishing.assemble",
    "shardmill.storage.compression": "shardmill.storage.inputs.compression",
    "shardmill.storage.encodings": "shardmill.storage.inputs.encodings",
    "shardmill.storage.line_map": "shardmill.storage.inputs.line_map",
    "shardmill.storage.lines": "shardmill.storage.inputs.lines",
    "shardmill.storage.locks": "shardmill.storage.publishing.locks",
    "shardmill.storage.manifest": "shardmill.storage.publishing.manifest",
    "shardmill.storage.multipart": "shardmill.storage.publishing.multipart",
    "shardmill.storage.origins": "shardmill.storage.publishing.origins",
    "shardmill.storage.output": "shardmill.storage.publishing.output",
    "shardmill.storage.parquet": "shardmill.storage.inputs.parquet",
    "shardmill.storage.publish": "shardmill.storage.publishing.publish",
    "shardmill.storage.receipts": "shardmill.storage.cache.receipts",
    "shardmill.storage.shards": "shardmill.storage.inputs.shards",
    "shardmill.storage.sources": "shardmill.storage.inputs.sources",
    "shardmill.storage.tsv": "shardmill.storage.inputs.tsv",
    "shardmill.storage.usage": "shardmill.storage.publishing.usage",
    "shardmill.text.assembly": "shardmill.asm.assembly",
    "shardmill.text.bpe_training": "shardmill.asm.bpe_training",
    "shardmill.text.documents": "shardmill.corpus.documents",
    "shardmill.text.pairing": "shardmill.tlm.pairing",
    "shardmill.text.slips": "shardmill.tlm.slips",
    "shardmill.text.symbols": "shardmill.asm.symbols",
    "shardmill.text.word_table": "shardmill.asm.word_table",
    "shardmill.text.word_table_kernel": "shardmill.asm.word_table_kernel",
    "tasks.asm.plan": "shardmill.asm.plan",
    "tasks.asm.summary": "shardmill.asm.summary",
    "tasks.atoms.places": "shardmill.atoms.places",
    "tasks.atoms.plan": "shardmill.atoms.plan",
    "tasks.atoms.survey": "shardmill.atoms.checks.survey",
    "tasks.corpus.plan": "shardmill.corpus.plan",
    "tasks.corpus.summary": "shardmill.corpus.summary",
    "tasks.tlm.plan": "shardmill.tlm.plan",
    "tasks.tlm.summary": "shardmill.tlm.summary",
    "tasks.tokenizer_plan": "shardmill.datasets.tokenizer_plan",
}

# Modules that were split, or that changed between module and package. A name is looked for in each listed module.
SPLIT_MODULES: dict[str, list[str]] = {
    "flows.commands": ["shardmill.cli.commands"],
    "shardmill.runtime.serving": ["shardmill.runtime.serving.service"],
    "shardmill.storage.cache": ["shardmill.storage.cache.results"],
    "shardmill.storage.inputs": ["shardmill.storage.inputs.patterns"],
    "tasks.asm": ["shardmill.tasks.asm"],
    "tasks.asm.stages": ["shardmill.tasks.asm", "shardmill.asm.dictionaries"],
    "tasks.atoms": ["shardmill.tasks.atoms"],
    "tasks.atoms.norms": ["shardmill.atoms.checks.norms", "shardmill.atoms.parsing"],
    "tasks.atoms.report": ["shardmill.atoms.checks.findings", "shardmill.atoms.plots"],
    "tasks.atoms.split": ["shardmill.tasks.atoms", "shardmill.atoms.sets"],
    "tasks.atoms.stages": ["shardmill.tasks.atoms", "shardmill.atoms.parsing"],
    "tasks.atoms.summary": ["shardmill.atoms.summary", "shardmill.atoms.checks.inputs"],
    "tasks.corpus": ["shardmill.tasks.corpus"],
    "tasks.corpus.stages": ["shardmill.tasks.corpus", "shardmill.corpus.items"],
    "tasks.dropped": ["shardmill.tasks.dropped", "shardmill.datasets.dropped"],
    "tasks.findings": [
        "shardmill.datasets.findings",
        "shardmill.datasets.density",
        "shardmill.datasets.tokenizer_plan",
    ],
    "tasks.indexed": ["shardmill.tasks.indexed", "shardmill.datasets.parts"],
    "tasks.repeats": ["shardmill.tasks.repeats", "shardmill.datasets.repeats"],
    "tasks.tlm": ["shardmill.tasks.tlm"],
    "tasks.tlm.slips": ["shardmill.tasks.tlm", "shardmill.tlm.slip_search"],
    "tasks.tlm.stages": ["shardmill.tasks.tlm", "shardmill.tlm.pairs", "shardmill.tlm.facts"],
}

# Functions, classes and constants that were renamed or left their module. The key is the released `module:name`.
NAMES: dict[str, str] = {
    "shardmill.atoms.buckets:gather": f"{RETIRED_ATOMS}:gather",
    "shardmill.atoms.buckets:scatter": f"{RETIRED_ATOMS}:scatter_frames",
    "shardmill.atoms.reading.atom_kernel:read_atoms": "shardmill.compatibility.retired_kernels:read_atoms",
    "shardmill.atoms.reading.columns:Layout": "shardmill.atoms.reading.columns:ColumnLayout",
    "shardmill.formats.mace_hdf5.objects:TEXTS_A_COLLECTION": (
        "shardmill.formats.mace_hdf5.objects:TEXTS_PER_COLLECTION"
    ),
    "shardmill.formats.token_lines:read_token_line": f"{RETIRED}:read_token_line",
    "shardmill.outputs.decoding:dictionary_name": "shardmill.formats.fairseq_dictionary:name_for",
    "shardmill.runtime.prefect_server_internals:serve_throwaway_api": (
        "shardmill.runtime.prefect.throwaway_internals:serve_throwaway_api"
    ),
    "shardmill.runtime.runners:execute_batch": "shardmill.runtime.stages.prefect_tasks:execute_batch",
    "shardmill.runtime.runners:prefect_runner": "shardmill.runtime.stages.prefect_tasks:prefect_runner",
    "shardmill.runtime.run:Outcome": "shardmill.runtime.flow.outcome:Outcome",
    "shardmill.storage.parquet:cut_parquet": f"{RETIRED}:cut_parquet",
    "shardmill.storage.publish:SMALLEST_SPENT": "shardmill.storage.publishing.publish:SMALLEST_REMOVED_EARLY",
    "shardmill.text.documents:kind_of": "shardmill.corpus.inputs:kind_of",
    "shardmill.text.engines.checked:encode_checked": f"{RETIRED}:encode_checked",
    "shardmill.text.engines.pipeline:Pipeline": "shardmill.text.engines.pipeline:TokenizerParts",
    "shardmill.text.engines.words:Batch": "shardmill.text.engines.words:WordBatch",
    "shardmill.text.pairing:Layout": "shardmill.tlm.pairing:ItemLayout",
    "tasks.atoms.split:FILTERED": f"{RETIRED_ATOMS}:FILTERED",
    "tasks.atoms.split:slots_of": f"{RETIRED_ATOMS}:slots_of",
    "tasks.atoms.stages:scatter": f"{RETIRED_ATOMS}:scatter",
    "tasks.atoms.stages:tally": f"{RETIRED_ATOMS}:tally",
    "tasks.atoms.stages:write": f"{RETIRED_ATOMS}:write",
    "tasks.atoms.survey:survey": f"{RETIRED_ATOMS}:survey",
    "tasks.dropped:listings": f"{RETIRED}:listings",
    "shardmill.storage.files:Item": "shardmill.storage.threads:Item",
    "shardmill.storage.files:Result": "shardmill.storage.threads:Result",
    "tasks.indexed:indexed_files": f"{RETIRED}:indexed_files",
    "tasks.repeats:RECORDS_A_TASK": "shardmill.datasets.repeats:RECORDS_PER_TASK",
    "tasks.tlm.slips:ROWS_A_UNIT": "shardmill.tlm.slip_search:ROWS_PER_TASK",
}

# Methods and attributes, under today's `module:class`. Each released member maps to its new name, to a dotted path
# from the instance, or to an adapter: `module:class.name` of a method or property in retired.py.
MEMBERS: dict[str, dict[str, str]] = {
    "shardmill.datasets.findings:Found": {"total": f"{RETIRED}:FoundMethods.total"},
    "shardmill.datasets.repeats:Repeats": {
        "of": f"{RETIRED}:RepeatsMethods.of",
        "within": f"{RETIRED}:RepeatsMethods.within",
    },
    "shardmill.runtime.flow.outcome:Outcome": {"beside": "outside_files"},
    "shardmill.runtime.stages.run:Run": {"surveys": "piece_digests"},
    "shardmill.storage.cache.receipts:Receipt": {"surveys": "piece_digests"},
    "shardmill.storage.inputs.shards:Shard": {"survey": "piece_digests", "survey_entry": "digests_entry"},
}

# Keyword arguments that were renamed, under today's `module:name` of a function, stage or class, or of `class.method`.
ARGUMENTS: dict[str, dict[str, str]] = {
    "shardmill.datasets.findings:Found.among": {"known": "original_spans"},
    "shardmill.runtime.flow.outcome:Outcome": {"beside": "outside_files"},
    "shardmill.storage.cache.receipts:Receipt": {"surveys": "piece_digests"},
    "shardmill.storage.inputs.line_map:LineMap": {"surveys": "piece_digests"},
    "shardmill.storage.publishing.assemble:assemble": {"spent": "removable"},
    "shardmill.tasks.asm:binarize": {"known": "dictionary"},
    "shardmill.tasks.repeats:overlap": {"known": "originals", "known_name": "originals_name"},
}
