"""A flow's command: `shardmill tlm` and the others."""

import gc
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from shardmill.api.running import flow_named
from shardmill.options import FLOWS
from shardmill.options.flags import flags_and_warnings
from shardmill.report.summary import as_text
from shardmill.runtime.flow.settings import flag_warnings, load_options
from shardmill.runtime.prefect.early_server import stop_unused_server


def run_flow(name: str, arguments: Sequence[str]) -> None:
    flags, warnings = flags_and_warnings(FLOWS[name], arguments)
    flag_warnings.set(warnings)
    options = load_options(FLOWS[name], flags)
    if options.runner == "inline":
        stop_unused_server()
    flow = flow_named(name)
    with ExitStack() as stack:
        if options.runner == "process":
            from shardmill.runtime.stages.forked_workers import workers_forked_early

            stack.enter_context(workers_forked_early(options.worker_count))
        gc.freeze()
        gc.enable()
        summary = flow(**flags)
    print(as_text(summary), file=sys.stderr if options.json else sys.stdout)
