"""Every released name that has moved, and where it is now. `module:name` is a name inside a module.

`flows.x` and `tasks.x` need no row while they are `shardmill.flows.x` and `shardmill.tasks.x`.
"""

RETIRED = "shardmill.compatibility.retired"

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
}

# Modules that were split, or that changed between module and package. A name is looked for in each listed module.
SPLIT_MODULES: dict[str, list[str]] = {
    "flows.commands": ["shardmill.cli.commands"],
    "shardmill.runtime.serving": ["shardmill.runtime.serving.service"],
    "shardmill.storage.cache": ["shardmill.storage.cache.results"],
    "shardmill.storage.inputs": ["shardmill.storage.inputs.patterns"],
    "tasks.asm": ["shardmill.tasks.asm"],
    "tasks.atoms": ["shardmill.tasks.atoms"],
    "tasks.corpus": ["shardmill.tasks.corpus"],
    "tasks.tlm": ["shardmill.tasks.tlm"],
}

# Functions, classes and constants that were renamed or left their module. The key is the released `module:name`.
NAMES: dict[str, str] = {
    "shardmill.atoms.reading.columns:Layout": "shardmill.atoms.reading.columns:ColumnLayout",
    "shardmill.formats.mace_hdf5.objects:TEXTS_A_COLLECTION": (
        "shardmill.formats.mace_hdf5.objects:TEXTS_PER_COLLECTION"
    ),
    "shardmill.storage.publish:SMALLEST_SPENT": "shardmill.storage.publishing.publish:SMALLEST_REMOVED_EARLY",
    "shardmill.text.engines.pipeline:Pipeline": "shardmill.text.engines.pipeline:TokenizerParts",
    "shardmill.text.engines.words:Batch": "shardmill.text.engines.words:WordBatch",
    "shardmill.text.pairing:Layout": "shardmill.text.pairing:ItemLayout",
}

# Methods and attributes, under today's `module:class`. Each released member maps to its new name, to a dotted path
# from the instance, or to the `module:name` of a function or property that takes the instance.
MEMBERS: dict[str, dict[str, str]] = {
    "shardmill.runtime.flow.outcome:Outcome": {"beside": "outside_files"},
    "shardmill.runtime.stages.run:Run": {"surveys": "piece_digests"},
    "shardmill.storage.cache.receipts:Receipt": {"surveys": "piece_digests"},
    "shardmill.storage.inputs.shards:Shard": {"survey": "piece_digests", "survey_entry": "digests_entry"},
}

# Keyword arguments that were renamed, under today's `module:function`, `module:class` or `module:class.method`.
ARGUMENTS: dict[str, dict[str, str]] = {
    "shardmill.runtime.flow.outcome:Outcome": {"beside": "outside_files"},
    "shardmill.storage.cache.receipts:Receipt": {"surveys": "piece_digests"},
    "shardmill.storage.inputs.line_map:LineMap": {"surveys": "piece_digests"},
    "shardmill.storage.publishing.assemble:assemble": {"spent": "removable"},
}
