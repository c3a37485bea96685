"""Every option, declared once. Flags, variables, `model.toml` and `batchline.load` all use these."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from batchline.spelling import spelt_as_declared
from batchline.tasks.image_options import ImageOptions
from batchline.tasks.text_options import TextOptions
from batchline_batching.options import BatchOptions
from batchline_protos.errors import SetupError


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    """One model in a pipeline. The tables rename its tensors to the pipeline's."""

    model: str
    version: Annotated[int, Meta(ge=0)] | None = None
    """The latest if not given."""
    inputs: dict[str, str] | None = None
    outputs: dict[str, str] | None = None


class ModelOptions(BatchOptions, frozen=True, kw_only=True):
    name: (
        Annotated[
            str, Meta(pattern=r"^[^/]+$", description="Serve under this name, not the file's or folder's.")
        ]
        | None
    ) = None
    file: Annotated[str, Meta(description="Which file of a model folder to serve.")] | None = None
    worker: (
        Annotated[str, Meta(description="Which worker runs it. Chosen by suffix if not given.")] | None
    ) = None
    assume_independent_rows: Annotated[
        bool, Meta(description="Batch even where that is not known to be safe. Answers may then change.")
    ] = False
    device: Annotated[
        str, Meta(description="auto, cpu, npu, gpu, dpu, or a provider such as qnn, vitisai or cuda.")
    ] = "auto"
    fallback: (
        Annotated[
            Literal["cpu", "none"],
            Meta(description="What takes over if the device fails. cpu for --device auto, else none."),
        ]
        | None
    ) = None
    provider_options: Annotated[
        dict[str, str | int | float | bool],
        Meta(description="An option for the device's provider. Repeat it for more."),
    ] = field(default_factory=dict)
    min_offload: Annotated[
        float, Meta(ge=0, le=1, description="The least share of the arithmetic that a device must take.")
    ] = 0.5
    max_error: (
        Annotated[
            float, Meta(ge=0, description="How far a device may be from the CPU. 1e-4 for auto, else 2e-2.")
        ]
        | None
    ) = None
    sample: Annotated[str, Meta(description="An .npz file of real inputs, to prove a device on.")] | None = (
        None
    )
    cache_dir: (
        Annotated[str, Meta(description="Where compiled models are kept. The user's cache if not given.")]
        | None
    ) = None
    load_timeout_seconds: Annotated[
        float, Meta(gt=0, le=1e6, description="How long a load in a child process may take.")
    ] = 1800
    run_timeout_seconds: Annotated[
        float, Meta(gt=0, le=1e6, description="How long a batch in a child process may take.")
    ] = 600
    activation: (
        Annotated[
            Literal["softmax", "sigmoid", "none"],
            Meta(description="What turns a classifier's output into scores. Worked out if not given."),
        ]
        | None
    ) = None
    image: ImageOptions = field(default_factory=ImageOptions)
    text: TextOptions = field(default_factory=TextOptions)
    aliases: list[str] = field(default_factory=list)
    """Further names for it in /v1/embeddings."""
    operators: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """A pipeline's own. If not given, those that no step takes."""

    @property
    def requested_device(self) -> str:
        from batchline_workers.devices.catalog import short_name

        return short_name(self.device)


class ServerOptions(Struct, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1, description="The address to listen on.")] = "127.0.0.1"
    http_port: Annotated[
        int, Meta(ge=0, le=65535, description="For REST and /metrics. 0 is any free port.")
    ] = 8000
    grpc_port: Annotated[int, Meta(ge=0, le=65535, description="For gRPC. 0 is any free port.")] = 8001
    no_grpc: Annotated[bool, Meta(description="Don't listen for gRPC.")] = False
    grpc_transport: Annotated[
        Literal["ngh2", "grpcio"], Meta(description="What serves gRPC. grpcio is slower, with fewer limits.")
    ] = "ngh2"
    metrics_port: (
        Annotated[int, Meta(ge=0, le=65535, description="Also serve /metrics and the probes here.")] | None
    ) = None
    watch: Annotated[bool, Meta(description="Load, update and unload models as their files change.")] = False
    watch_seconds: Annotated[float, Meta(ge=0.01, le=1e6, description="How often --watch looks.")] = 1
    model_control_mode: Annotated[
        Literal["none", "poll", "explicit"],
        Meta(description="explicit lets callers load and unload models. poll is --watch."),
    ] = "none"
    load_model: Annotated[
        list[str], Meta(description="Load only this model at start. Repeat it for more.")
    ] = field(default_factory=list)
    exit_on_error: Annotated[bool, Meta(description="Exit unless every model loads at start.")] = False
    max_request_bytes: Annotated[
        int, Meta(ge=1, lt=2**31, description="The largest request, before and after inflating.")
    ] = 256 << 20
    keep_alive_seconds: Annotated[
        int, Meta(ge=1, description="How long an idle HTTP connection stays open.")
    ] = 650
    api_key: Annotated[list[str], Meta(description="Callers must send this key. Repeat it for more.")] = (
        field(default_factory=list)
    )
    api_key_file: Annotated[str, Meta(description="Keys, one on each line. Changes take effect.")] | None = (
        None
    )
    tls_cert: Annotated[str, Meta(description="A PEM certificate chain, for TLS on every port.")] | None = (
        None
    )
    tls_key: Annotated[str, Meta(description="Its private key.")] | None = None
    tls_client_ca: (
        Annotated[str, Meta(description="Callers need a certificate from this authority.")] | None
    ) = None
    allow_origin: Annotated[
        list[str], Meta(description="A web origin that may call, or *. Repeat it for more.")
    ] = field(default_factory=list)
    allow_host: Annotated[
        list[str], Meta(description="A name that callers may use, or *. Repeat it for more.")
    ] = field(default_factory=list)
    max_connections: Annotated[int, Meta(ge=1, le=1 << 20, description="Most open connections.")] = 10_000
    max_upload_bytes: Annotated[
        int, Meta(ge=1, description="Most bytes of all requests that are arriving.")
    ] = 1 << 30
    stall_seconds: Annotated[
        float, Meta(ge=0.01, le=1e6, description="How long a caller may send or read next to nothing.")
    ] = 30
    grpc_max_age_seconds: (
        Annotated[float, Meta(ge=0.1, le=1e6, description="Ask gRPC callers to reconnect after this long.")]
        | None
    ) = None
    grace_seconds: Annotated[
        float, Meta(ge=0, le=1e6, description="How long serving goes on after SIGTERM, while not ready.")
    ] = 3
    drain_seconds: Annotated[
        int, Meta(ge=0, description="How long stopping waits for accepted requests.")
    ] = 60
    compress_replies: Annotated[bool, Meta(description="Honour Accept-Encoding on REST inference.")] = False
    grpc_outputs: Annotated[
        Literal["mirror", "raw", "typed", "both"],
        Meta(description="The form of gRPC output tensors; mirror follows the request."),
    ] = "mirror"
    live_profiling: Annotated[bool, Meta(description="Let a request ask for a profile of itself.")] = False

    @property
    def watches(self) -> bool:
        return self.watch or self.model_control_mode == "poll"

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


class LogOptions(Struct, frozen=True, kw_only=True):
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="The least to log.")
    ] = "info"
    log_format: Annotated[Literal["text", "json"], Meta(description="json is one object on each line.")] = (
        "text"
    )


Options = TypeVar("Options", bound=Struct)


def checked(kind: type[Options], values: Mapping[str, object], source: str) -> Options:
    """Raises a SetupError that names the key, and `source` as where it came from."""
    spelt = spelt_as_declared(kind, values, source)
    try:
        return msgspec.convert(spelt, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rstrip("`").partition(" - at `$.")
        name = place.partition("[")[0]
        value = reduce(getitem, name.split("."), spelt)
        raise SetupError(f"{source}: {name} can't be {value!r}. {problem}") from None
