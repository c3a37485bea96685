"""Exits with 0 if the container's server is ready. The one argument is its process id, by default 1."""

import argparse
import http.client
import os
import ssl
import sys
from pathlib import Path

from batchline.cli.peer_flags import translated

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TIMEOUT_SECONDS = 5


def server_options(pid: str) -> argparse.Namespace:
    """Flags beat variables, as in the server. An init process has the server's flags among its own."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in ("host", "metrics_port", "tls_cert"):
        variable = os.environ.get(f"BATCHLINE_{option.upper()}")
        parser.add_argument(f"--{option.replace('_', '-')}", default=variable)
    words = os.fsdecode(Path("/proc", pid, "cmdline").read_bytes()).split("\0")
    return parser.parse_known_args(translated([word for word in words if word != "--"]))[0]


def readiness_status(options: argparse.Namespace) -> int:
    address = _LOOPBACK_FOR.get(options.host, options.host), int(options.metrics_port)
    connection = http.client.HTTPConnection(*address, timeout=_TIMEOUT_SECONDS)
    if options.tls_cert:
        # The certificate is for the callers' name of the server, and nothing secret is sent here.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(*address, timeout=_TIMEOUT_SECONDS, context=context)
    connection.request("GET", "/v2/health/ready", headers={"Host": "localhost"})
    return connection.getresponse().status


if __name__ == "__main__":
    try:
        status = readiness_status(server_options(sys.argv[1] if sys.argv[1:] else "1"))
    except (OSError, http.client.HTTPException) as error:
        sys.exit(f"no answer: {error}")
    if status != 200:
        sys.exit(f"not ready: status {status}")
