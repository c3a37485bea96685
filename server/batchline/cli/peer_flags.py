"""Turns the flags of Triton, KServe's Python servers and amdinfer into those of `batchline serve`."""

from collections.abc import Sequence

from batchline_protos.errors import SetupError

_PATHS = {"--model-repository", "--model-store", "--model_dir"}
_RENAMED = {
    "--http-address": "--host",
    "--grpc-address": "--host",
    "--metrics-address": "--host",
    "--exit-timeout-secs": "--drain-seconds",
    "--repository-poll-secs": "--watch-seconds",
    "--http-max-input-size": "--max-request-bytes",
    "--http_port": "--http-port",
    "--grpc_port": "--grpc-port",
    "--model_name": "--name",
}
_SWITCHES = {
    "--allow-grpc": ([], ["--no-grpc"]),
    "--enable_grpc": ([], ["--no-grpc"]),
    "--allow-http": ([], None),
    "--exit-on-error": (["--exit-on-error"], []),
    "--log-verbose": (["--log-level=debug"], []),
    "--repository-monitoring": (["--watch"], []),
}
"""What each becomes when it is on, and off. None is refused."""
_IGNORED = """
    --allow-cpu-metrics --allow-gpu-metrics --allow-metrics --allow-sagemaker --allow-vertex-ai
    --backend-config --backend-directory --buffer-manager-thread-count --cache-config
    --cuda-memory-pool-byte-size --disable-auto-complete-config
    --grpc-infer-allocation-pool-size --grpc-infer-thread-count --http-thread-count --id
    --log-error --log-file --log-info --log-warning
    --metrics-config --metrics-interval-ms --min-supported-compute-capability --model-load-thread-count
    --pinned-memory-pool-byte-size --rate-limit --repository-load-existing --strict-model-config
    --strict-readiness --trace-config --use-polling-watcher --workers --max_threads
""".split()  # noqa: SIM905
_ON, _OFF = ("true", "on", "1"), ("false", "off", "0")
_TAKE_NO_VALUE = {"--disable-auto-complete-config", "--repository-load-existing", "--use-polling-watcher"}


def translated(arguments: Sequence[str]) -> list[str]:
    """Ignored flags go to `--ignored-flag`, to be logged. Any that is not known is left to be refused."""
    ours: list[str] = []
    hosts = set()
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        flag, equals, value = argument.partition("=")
        if not (flag in _PATHS or flag in _RENAMED or flag in _SWITCHES or flag in _IGNORED):
            ours.append(argument)
            continue
        if not equals and rest and _is_value_of(flag, rest[0]):
            value = rest.pop(0)
        if flag in _IGNORED:
            ours.append(f"--ignored-flag={flag}")
        elif flag in _SWITCHES:
            meaning = _SWITCHES[flag][value.lower() in _OFF]
            if meaning is None:
                raise SetupError(f"{flag}={value} is not supported: the probes and metrics need HTTP")
            ours += meaning
        elif not value:
            raise SetupError(f"{flag} needs a value")
        else:
            ours.append(value if flag in _PATHS else f"{_RENAMED[flag]}={value}")
            hosts |= {value} if _RENAMED.get(flag) == "--host" else set()
    if len(hosts) > 1:
        raise SetupError("--http-address, --grpc-address and --metrics-address must be the same")
    return ours


def _is_value_of(flag: str, word: str) -> bool:
    if flag in _SWITCHES:
        return word.lower() in _ON + _OFF or word.isdigit()
    return flag not in _TAKE_NO_VALUE and not word.startswith("--")
