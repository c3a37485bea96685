"""The outside programs that a deployment is tested with. `.ci/full` installs them."""

import http.client
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from tests.servers import ROOT, environment, wait_until

CHART = ROOT / "helm/batchline"
DOCKER = ROOT / "docker"
IRIS = ROOT / "examples/iris.onnx"
_SEARCHED = os.pathsep.join([str(ROOT / "build/deploy-tools/bin"), os.environ["PATH"], "/usr/sbin"])


def _located(program, *arguments):
    path = shutil.which(program, path=_SEARCHED)
    assert path, f"{program} is missing; .ci/full installs it"
    return [path, *map(str, arguments)]


def attempt(*command, stdin="", **variables):
    return subprocess.run(
        _located(*command), input=stdin, capture_output=True, text=True, env=environment(**variables)
    )


def output(*command, **keywords):
    """Of a command that must succeed."""
    result = attempt(*command, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def running(*command, **variables):
    """Kills the process and its descendants at the end. Its output goes to pytest."""
    process = subprocess.Popen(_located(*command), stdin=subprocess.DEVNULL, env=environment(**variables))
    try:
        yield process
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
        process.wait()


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def status_of(port, path, *, tls=False, headers=None):
    """None if there is no answer. Like a kubelet, it neither checks a certificate nor has one."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=10, context=context)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status
    return None


def wait_for_ok(process, port, path, **keywords):
    wait_until(lambda: process.poll() is not None or status_of(port, path, **keywords) == 200, 90)
    assert process.poll() is None


def write_certificate(folder):
    """Self-signed, and named as in a Kubernetes Secret: tls.crt and tls.key."""
    output(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"),
        *(
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-keyout",
            folder / "tls.key",
            "-out",
            folder / "tls.crt",
        ),
    )
    (folder / "tls.key").chmod(0o644)
