"""The file of jobs that `shardmill serve` reads: for each a flow, its options and its schedule."""

import os
import re
import zoneinfo
from collections.abc import Callable, Collection
from dataclasses import dataclass

import yaml

from shardmill.options import FLOWS
from shardmill.options.common import CommonOptions
from shardmill.options.declare import OptionError, declared
from shardmill.options.resolve import resolve
from shardmill.options.yaml_files import Setting, add_settings, compose, entries, suggestion

# Each flow is also served under this name, with no options set.
MANUAL = "manual"


@dataclass(frozen=True)
class Job:
    name: str
    origin: str
    options: CommonOptions
    # With its line, as only the scheduler can tell whether it is valid.
    cron: Setting | None
    timezone: str


@dataclass(frozen=True)
class JobsFile:
    # Where the runs' relative paths start.
    folder: str
    jobs: list[Job]


def read_jobs(file: str, read_file: Callable[[str], bytes]) -> JobsFile:
    top = _Section(file, _document(file, read_file), ("folder", "jobs"))
    folder = os.getcwd()
    if given := top.text("folder"):
        beside = "" if "://" in file else os.path.dirname(os.path.expanduser(file))
        folder = os.path.abspath(os.path.join(beside, os.path.expanduser(given.value)))
        if not os.path.isdir(folder):
            raise OptionError(f"{given.origin}: folder: {folder} is not a folder on this machine.")
    origin, listed = top.nodes.get("jobs", (top.origin, None))
    if not isinstance(listed, yaml.SequenceNode) or not listed.value:
        raise OptionError(f"{origin}: expected `jobs:` and a list below it, each job starting with `- name:`.")
    jobs = [_job(file, node, lambda path: read_file(_within(folder, path))) for node in listed.value]
    _check_distinct(jobs, "name", lambda job: f"{job.options.flow}/{job.name}")
    # With a file's name joined on, the folder out/ stays apart from the prefix out.
    _check_distinct(jobs, "output", lambda job: _within(folder, f"{job.options.output_prefix}file"))
    return JobsFile(folder, jobs)


def _document(file: str, read_file: Callable[[str], bytes]) -> yaml.Node | None:
    try:
        data = read_file(file)
    except OSError as error:
        raise OptionError(f"{file}: {error.strerror or 'no such file'}.") from None
    return compose(file, data)


class _Section:
    """A mapping in the file."""

    def __init__(self, file: str, node: yaml.Node | None, known: Collection[str]) -> None:
        self.origin = f"{file}, line {node.start_mark.line + 1 if node else 1}"
        self.nodes: dict[str, tuple[str, yaml.Node]] = {}
        for key, origin, value in entries(file, node, known):
            if key in self.nodes:
                raise OptionError(f"`{key}` is set twice: in {self.nodes[key][0]} and in {origin}. Keep one.")
            if not value.tag.endswith(":null"):
                self.nodes[key] = origin, value

    def text(self, key: str) -> Setting | None:
        if key not in self.nodes:
            return None
        origin, node = self.nodes[key]
        if not isinstance(node, yaml.ScalarNode):
            raise OptionError(f"{origin}: {key}: expected one value.")
        return Setting(" ".join(node.value.split()) if key == "cron" else node.value.strip(), origin)


def _job(file: str, node: yaml.Node, read_file: Callable[[str], bytes]) -> Job:
    job = _Section(file, node, ("name", "flow", "cron", "timezone", "options"))
    flow = job.text("flow") or Setting("", job.origin)
    if flow.value not in FLOWS:
        raise OptionError(f"{flow.origin}: flow: expected one of {', '.join(FLOWS)}; got {flow.value!r}.")
    name = job.text("name") or flow
    if name.value == MANUAL or not re.fullmatch(r"[^/%&<>]+", name.value):
        raise OptionError(f"{name.origin}: name: expected one without / % & < >, and other than `{MANUAL}`.")
    zone = job.text("timezone") or Setting("UTC", job.origin)
    if zone.value not in (zones := zoneinfo.available_timezones() | {"UTC"}):
        raise OptionError(f"{zone.origin}: unknown timezone `{zone.value}`.{suggestion(zone.value, zones)}")
    cls = FLOWS[flow.value]
    settings: dict[str, Setting] = {}
    add_settings(settings, file, job.nodes["options"][1] if "options" in job.nodes else None, declared(cls))
    try:
        options = resolve(cls, {key: setting.value for key, setting in settings.items()}, read_file)
    except OptionError as error:
        flag = re.match(r"--(\w+)", str(error))
        origin = settings[flag[1]].origin if flag and flag[1] in settings else job.origin
        raise OptionError(f"{origin}: {error}") from None
    return Job(name.value, job.origin, options, job.text("cron"), zone.value)


def _within(folder: str, path: str) -> str:
    return path if "://" in path else os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _check_distinct(jobs: list[Job], what: str, key: Callable[[Job], str]) -> None:
    seen: dict[str, Job] = {}
    for job in jobs:
        if (first := seen.setdefault(key(job), job)) is not job:
            raise OptionError(f"{job.origin}: the job in {first.origin} has the same {what}. Give each its own.")
