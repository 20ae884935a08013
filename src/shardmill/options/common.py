"""The options of every flow."""

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from shardmill.options.cores import usable_cores
from shardmill.options.declare import Location, Locations, declared, option, options_class
from shardmill.options.yaml_files import Setting

_WHOLE_NUMBER_OR_SWITCH = re.compile("0|[1-9][0-9]*|true|false")


def _as_json(value: object) -> object:
    return json.dumps(_typed(value), default=str) if isinstance(value, dict) else value


def _typed(value: object) -> object:
    """Our YAML reader leaves every value as text, which suits `walltime: 01:00:00` but not `cores: 16`."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    is_typed = isinstance(value, str) and _WHOLE_NUMBER_OR_SWITCH.fullmatch(value)
    return json.loads(str(value)) if is_typed else value


def _is_an_object(text: str) -> str:
    try:
        if not text or isinstance(json.loads(text), dict):
            return text
    except (ValueError, RecursionError):
        pass
    raise ValueError('expected a mapping, such as {"cores": 16, "memory": "32GB"}')


# The keyword arguments of a Dask cluster manager, held as JSON so that the option stays one flat value.
ClusterSettings = Annotated[str, BeforeValidator(_as_json), AfterValidator(_is_an_object)]


Engine = Literal["auto", "reference"]
_SIZE = TypeAdapter(ByteSize)


@options_class
class CommonOptions:
    flow: ClassVar[str]

    encoding: str = option(
        "utf-8", "Encoding to assume for input files that are not valid UTF-8 and have no byte-order mark."
    )
    read_held_out: bool = option(
        False, "Also train on input files whose names mark them as test or validation data beside training data."
    )
    config: Locations = option(
        [], "YAML files of options. Each key may be set in only one file. Flags override the files."
    )
    runner: Literal["process", "inline", "dask"] = option(
        "process",
        "Where tasks run: on a local process pool (`process`), in this process with no Prefect server (`inline`), or "
        "on a Dask cluster (`dask`, which needs the `dask` extra).",
    )
    dask_address: str = option(
        "", "Address of a running Dask scheduler, for `--runner dask`. By default a local cluster is started."
    )
    dask_cluster: str = option(
        "",
        "For `--runner dask`: the cluster manager class that starts the workers, such as dask_jobqueue.SLURMCluster, "
        "which comes with the `dask` extra.",
    )
    dask_settings: ClusterSettings = option(
        "", "Keyword arguments for the --dask_cluster class, as JSON or as a mapping in a YAML file."
    )
    dask_wait: int = option(
        0,
        "Minutes to wait while the Dask cluster has no worker. "
        "0 means 10 minutes, except that --dask_cluster waits up to a day for its first worker.",
        ge=0,
    )
    workers: int = option(
        0,
        "Number of worker processes. "
        "0 means one per available core or, with --dask_cluster, as many as one cluster job runs.",
        ge=0,
    )
    engine: Engine = option(
        "auto",
        "`reference` uses only the standard libraries (tokenizers, ASE, h5py) instead of the optimized code. "
        "It is slower and gives the same data.",
    )
    shard_size: str = option(
        "32MB",
        "Input bytes per shard (the unit of parallel work), such as 64MB. Larger shards need more memory per worker.",
    )
    cache_dir: Location = option(
        "", "Folder for cached intermediate results. By default they go in `.shardmill/` in the output."
    )
    strict: bool = option(
        False, "Fail, and leave the output unchanged, if the data checks report any problem (a finding)."
    )
    max_dropped: float = option(
        0.1, "Report a finding if more than this fraction of the records is dropped as empty or malformed.", ge=0, le=1
    )
    overwrite: bool = option(
        False, "Overwrite existing files with the same names as the output files, even if shardmill did not write them."
    )
    json: bool = option(False, "Print the summary on standard output as one JSON object.")

    @field_validator("shard_size")
    @classmethod
    def _is_a_size(cls, value: str) -> str:
        try:
            if 0 < _SIZE.validate_python(value) <= 1 << 30:
                return value
        except (ValidationError, OverflowError):
            pass
        raise ValueError("expected a size of up to 1GB, such as 64MB")

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError("expected an encoding, such as cp1252 or utf-16-le") from None
        return value

    @model_validator(mode="after")
    def _address_is_used(self) -> Self:
        if self.dask_address and self.runner != "dask":
            raise ValueError("--dask_address needs --runner dask")
        if self.dask_cluster and self.runner != "dask":
            raise ValueError("--dask_cluster needs --runner dask")
        if self.dask_cluster and self.dask_address:
            raise ValueError("give --dask_cluster to start a cluster, or --dask_address to use one, not both")
        if self.dask_settings and not self.dask_cluster:
            raise ValueError("--dask_settings needs --dask_cluster")
        return self

    @classmethod
    def implied_settings(cls, given: Mapping[str, Any], read_file: Callable[[str], bytes]) -> dict[str, Setting]:
        """What a file that the given options name says about the others. The given ones override it."""
        return {}

    @property
    def changed_options(self) -> list[str]:
        """The names of those that are not at their default."""
        return [name for name, each in declared(type(self)).items() if getattr(self, name) != each.default]

    @property
    def option_files(self) -> list[str]:
        return self.config

    @property
    def shard_bytes(self) -> int:
        return int(_SIZE.validate_python(self.shard_size))

    @property
    def worker_count(self) -> int:
        return self.workers or usable_cores()

    @property
    def output_prefix(self) -> str:
        """What precedes the name of each output file."""
        raise NotImplementedError

    @property
    def input_patterns(self) -> list[str]:
        """The paths, globs and folders that the run reads."""
        raise NotImplementedError


class WritesToFolder:
    """For the options of a flow whose `output` is a folder."""

    if TYPE_CHECKING:
        # Each flow declares the option itself, with its own help.
        @property
        def output(self) -> str: ...

    @property
    def output_prefix(self) -> str:
        return f"{self.output}/sample/" if getattr(self, "sample", 0) else f"{self.output}/"
