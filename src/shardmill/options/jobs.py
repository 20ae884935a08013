"""The file of jobs that `shardmill serve` reads: for each a flow, its options and its schedule."""

import os
import re
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from shardmill.errors import InputError
from shardmill.options import FLOWS
from shardmill.options.common import CommonOptions
from shardmill.options.declare import declared, suggestion
from shardmill.options.resolve import cause_of, chosen_settings, resolve
from shardmill.options.yaml_files import Setting, add_settings, compose, locate, plain_value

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


class _Section(BaseModel):
    """A mapping as it is written in the file."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blank_values(cls, written: object) -> object:
        """A key with nothing after it takes its default."""
        if not isinstance(written, dict):
            raise ValueError("expected lines of `key: value`")
        return {key: value for key, value in written.items() if value is not None or key not in cls.model_fields}


class _JobSection(_Section):
    flow: str = Field("", validate_default=True)
    name: str | None = None
    cron: str | None = None
    timezone: str = "UTC"
    # Checked later, by the options class of the flow.
    options: Any = None

    @field_validator("flow")
    @classmethod
    def _is_a_flow(cls, flow: str) -> str:
        if flow not in FLOWS:
            raise ValueError(f"expected one of {', '.join(FLOWS)}; got {flow!r}")
        return flow

    @field_validator("name")
    @classmethod
    def _is_a_deployment_name(cls, name: str) -> str:
        if name == MANUAL or not re.fullmatch(r"[^/%&<>]+", name):
            raise ValueError(f"expected a name that contains none of / % & < > and is not `{MANUAL}`")
        return name

    @field_validator("timezone")
    @classmethod
    def _is_a_timezone(cls, zone: str) -> str:
        if zone not in (zones := zoneinfo.available_timezones() | {"UTC"}):
            raise ValueError(f"unknown timezone `{zone}`.{suggestion(zone, zones)}")
        return zone


class _FileSection(_Section):
    folder: str | None = None
    jobs: list[_JobSection] = Field(min_length=1)


def read_jobs(file: str, read_file: Callable[[str], bytes]) -> JobsFile:
    document = _document(file, read_file)
    try:
        written = _FileSection.model_validate(plain_value(file, document))
    except ValidationError as error:
        raise _first_mistake(file, document, error) from None
    folder = _working_folder(file, document, written.folder)
    jobs = [
        _job(
            section, file=file, document=document, index=index, read_file=lambda path: read_file(_within(folder, path))
        )
        for index, section in enumerate(written.jobs)
    ]
    _check_distinct(jobs, "name", lambda job: f"{job.options.flow}/{job.name}")
    # A file name is appended so that the folder out/ and the prefix out do not compare equal.
    _check_distinct(jobs, "output", lambda job: _within(folder, f"{job.options.output_prefix}file"))
    return JobsFile(folder, jobs)


def _document(file: str, read_file: Callable[[str], bytes]) -> yaml.Node:
    try:
        data = read_file(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or 'no such file'}.") from None
    document = compose(file, data)
    if document is None:
        raise InputError(f"{file}, line 1: {_EXPECTED_JOBS}")
    return document


def _first_mistake(file: str, document: yaml.Node, error: ValidationError) -> InputError:
    # A misspelt key also shows as a missing one, and the spelling is the better clue.
    mistake = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = mistake["loc"]
    origin, _ = locate(file, document, path)
    if mistake["type"] == "extra_forbidden":
        section = _FileSection if len(path) == 1 else _JobSection
        return InputError(f"{origin}: unknown key `{path[-1]}`.{suggestion(str(path[-1]), section.model_fields)}")
    if path == ("jobs",):
        return InputError(f"{origin}: {_EXPECTED_JOBS}")
    cause = cause_of(mistake["msg"])
    if not cause.endswith((".", "?")):
        cause += "."
    if path and isinstance(path[-1], str):
        return InputError(f"{origin}: {path[-1]}: {cause}")
    return InputError(f"{origin}: {cause}")


def _working_folder(file: str, document: yaml.Node, written: str | None) -> str:
    if written is None:
        return os.getcwd()
    folder_of_file = "" if "://" in file else os.path.dirname(os.path.expanduser(file))
    folder = os.path.abspath(os.path.join(folder_of_file, os.path.expanduser(written)))
    if not os.path.isdir(folder):
        origin, _ = locate(file, document, ["folder"])
        raise InputError(f"{origin}: folder: {folder} is not a folder on this machine.")
    return folder


def _job(section: _JobSection, *, file: str, document: yaml.Node, index: int, read_file: Callable[[str], bytes]) -> Job:
    job_origin, _ = locate(file, document, ["jobs", index])
    cron_origin, _ = locate(file, document, ["jobs", index, "cron"])
    _, options_node = locate(file, document, ["jobs", index, "options"])
    options_class = FLOWS[section.flow]
    settings: dict[str, Setting] = {}
    add_settings(settings, file, options_node, declared(options_class))
    given = {key: setting.value for key, setting in settings.items()}
    try:
        options = resolve(options_class, given, read_file)
    except InputError as error:
        flag = re.match(r"--(\w+)", str(error))
        origin = settings[flag[1]].origin if flag and flag[1] in settings else job_origin
        raise InputError(f"{origin}: {error}") from None
    cron = None if section.cron is None else Setting(" ".join(section.cron.split()), cron_origin)
    return Job(
        name=section.name or section.flow,
        origin=job_origin,
        options=options,
        chosen=frozenset(chosen_settings(options_class, given, read_file)),
        cron=cron,
        timezone=section.timezone,
    )


def _within(folder: str, path: str) -> str:
    return path if "://" in path else os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _check_distinct(jobs: list[Job], what: str, key: Callable[[Job], str]) -> None:
    seen: dict[str, Job] = {}
    for job in jobs:
        if (first := seen.setdefault(key(job), job)) is not job:
            raise InputError(f"{job.origin}: the job in {first.origin} has the same {what}. Give each its own.")
