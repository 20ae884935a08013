"""The file of jobs that `shardmill serve` reads: for each a flow, its options and its schedule."""

import os
import re
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass

import yaml

from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.common import CommonOptions
from shardmill.options.declare import declared, suggestion
from shardmill.options.resolve import chosen_settings, resolve
from shardmill.options.yaml_files import Setting, add_settings, entries, is_null, locate, read_document

# Each flow is also served under this name, with no options set.
MANUAL = "manual"
_EXPECTED_JOBS = "expected `jobs:` and a list below it, each job starting with `- name:`."


@dataclass(frozen=True)
class Job:
    name: str
    origin: str
    options: CommonOptions
    # The options that the job or its `config` files set.
    chosen: frozenset[str]
    # Keeps its line number for the error message, since it is validated later, by the scheduler.
    cron: Setting | None
    timezone: str


@dataclass(frozen=True)
class JobsFile:
    # Where the runs' relative paths start.
    folder: str
    jobs: list[Job]


def read_jobs(file: str, read_file: Callable[[str], bytes]) -> JobsFile:
    document = read_document(file, read_file)
    if document is None:
        raise InputError(f"{file}, line 1: {_EXPECTED_JOBS}")
    written = entries(file, document, ("folder", "jobs"))
    origin, listed = locate(file, document, ["jobs"])
    if not isinstance(listed, yaml.SequenceNode) or not listed.value:
        raise InputError(f"{origin}: {_EXPECTED_JOBS}")
    folder = _working_folder(file, _text(written, "folder"))
    jobs = [_job(file, node, lambda path: read_file(_within(folder, path))) for node in listed.value]
    _check_distinct(jobs, "name", lambda job: f"{job.options.flow}/{job.name}")
    # A file name is appended so that the folder out/ and the prefix out do not compare equal.
    _check_distinct(jobs, "output", lambda job: _within(folder, f"{job.options.output_prefix}file"))
    return JobsFile(folder, jobs)


def _text(written: dict[str, Setting], key: str) -> Setting | None:
    """A key with nothing after it counts as absent."""
    if key not in written or is_null(node := written[key].value):
        return None
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{written[key].origin}: {key}: expected a valid string.")
    return Setting(node.value.strip(), written[key].origin)


def _working_folder(file: str, written: Setting | None) -> str:
    if written is None:
        return os.getcwd()
    folder_of_file = "" if "://" in file else os.path.dirname(os.path.expanduser(file))
    folder = os.path.abspath(os.path.join(folder_of_file, os.path.expanduser(written.value)))
    if not os.path.isdir(folder):
        raise InputError(f"{written.origin}: folder: {folder} is not a folder on this machine.")
    return folder


def _job(file: str, node: yaml.Node, read_file: Callable[[str], bytes]) -> Job:
    origin, _ = locate(file, node, [])
    written = entries(file, node, ("flow", "name", "cron", "timezone", "options"))
    flow = _text(written, "flow") or Setting("", origin)
    if flow.value not in FLOWS:
        raise InputError(f"{flow.origin}: flow: expected one of {', '.join(FLOWS)}; got {flow.value!r}.")
    name = _text(written, "name") or flow
    if name.value == MANUAL or not re.fullmatch(r"[^/%&<>]+", name.value):
        raise InputError(f"{name.origin}: name: expected a name that contains none of / % & < > and is not `{MANUAL}`.")
    zone = _text(written, "timezone") or Setting("UTC", origin)
    if zone.value != "UTC" and zone.value not in (zones := zoneinfo.available_timezones() | {"UTC"}):
        raise InputError(f"{zone.origin}: timezone: unknown timezone `{zone.value}`.{suggestion(zone.value, zones)}")
    if cron := _text(written, "cron"):
        cron = Setting(" ".join(cron.value.split()), cron.origin)
    cls = FLOWS[flow.value]
    settings: dict[str, Setting] = {}
    add_settings(settings, file, locate(file, node, ["options"])[1], declared(cls))
    given = {key: setting.value for key, setting in settings.items()}
    try:
        options = resolve(cls, given, read_file)
    except InputError as error:
        flag = re.match(r"--(\w+)", str(error))
        raise InputError(f"{settings[flag[1]].origin if flag and flag[1] in settings else origin}: {error}") from None
    return Job(name.value, origin, options, frozenset(chosen_settings(cls, given, read_file)), cron, zone.value)


def _within(folder: str, path: str) -> str:
    return path if "://" in path else os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _check_distinct(jobs: list[Job], what: str, key: Callable[[Job], str]) -> None:
    seen: dict[str, Job] = {}
    for job in jobs:
        if (first := seen.setdefault(key(job), job)) is not job:
            raise InputError(f"{job.origin}: the job in {first.origin} has the same {what}. Give each its own.")
