"""The image, built and run by buildah on a stand-in for the base image."""

import json
import shutil
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.deploy.programs import (
    DOCKER,
    IRIS,
    attempt,
    free_ports,
    output,
    running,
    wait_for_ok,
    write_certificate,
)
from tests.servers import BATCHLINE, ROOT, tensor, wait_until

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]
HOST_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def buildah_with(store):
    """Overlays are many times quicker, where the file system allows them."""
    overlay, vfs = (
        (
            "buildah",
            f"--root={store}/{driver}",
            f"--runroot={store}/run-{driver}",
            f"--storage-driver={driver}",
        )
        for driver in ("overlay", "vfs")
    )
    return overlay if attempt(*overlay, "images").returncode == 0 else vfs


def make_base(buildah):
    """Debian with Python, trusting what the host trusts."""
    base = output(*buildah, "from", "scratch").strip()
    output(*buildah, "add", base, ROOT / "build/python-base.tar", "/")
    output(*buildah, "copy", base, HOST_AUTHORITIES, HOST_AUTHORITIES)
    variables = [f"--env={name}={HOST_AUTHORITIES}" for name in ("SSL_CERT_FILE", "PIP_CERT")]
    output(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", *variables, base)
    output(*buildah, "commit", "--rm", base, "python-base")


class Container:
    def __init__(self, buildah, tag, *build_flags):
        self._buildah = buildah
        output(
            *(*buildah, "build", "--isolation=chroot", "--pull-never", "--format=docker", f"--tag={tag}"),
            *("--build-arg=BASE_IMAGE=python-base", *build_flags, "--file", DOCKER / "Dockerfile", ROOT),
        )
        self.config = json.loads(output(*buildah, "inspect", "--type=image", tag))["Docker"]["config"]
        self._name = output(*buildah, "from", "--pull-never", tag).strip()

    def command(self, *words, options=()):
        return *self._buildah, "run", "--isolation=chroot", *options, self._name, "--", *words

    def shell(self, script):
        return output(*self.command("sh", "-c", script)).strip()

    @contextmanager
    def serving(self, flags, options):
        """Gives buildah's process and the server's. buildah runs no entry point, so it is spelt out."""
        words = *self.config["Entrypoint"], *self.config["Cmd"], "--host=127.0.0.1", *flags
        with running(*self.command(*words, options=options)) as runner:

            def server():
                assert runner.poll() is None
                with suppress(psutil.NoSuchProcess):
                    descendants = psutil.Process(runner.pid).children(recursive=True)
                    return next((each for each in descendants if each.name() == "batchline"), None)

            yield runner, wait_until(server)

    def health(self, server, options):
        """The server is not process 1 here, so the check is told which it is."""
        _, *check = self.config["Healthcheck"]["Test"]
        return attempt(*self.command(*check, server.pid, options=options))


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    command = buildah_with(store)
    try:
        make_base(command)
        yield command
    finally:
        output(*command, "rm", "--all")
        shutil.rmtree(store)


@pytest.fixture(scope="module")
def container(buildah):
    return Container(buildah, "batchline")


@pytest.fixture
def models(tmp_path):
    """Holds a bundle, since that is unpacked into /tmp."""
    (tmp_path / "models/iris").mkdir(parents=True)
    output(*BATCHLINE, "compile", IRIS, "--output", tmp_path / "models/iris/model.batchline")
    return tmp_path / "models"


def classify(url):
    body = json.dumps({"inputs": [tensor([[6.7, 3.0, 5.2, 2.3]], "measurements")]}).encode()
    with urllib.request.urlopen(f"{url}/v2/models/iris/infer", body) as reply:
        return json.load(reply)["outputs"][0]["data"]


def test_it_serves_a_bundle_as_a_plain_user_and_stops_on_sigterm(container, models):
    http, metrics = free_ports(2)
    options = [f"--volume={models}:/models:ro", f"--env=BATCHLINE_METRICS_PORT={metrics}"]
    with container.serving([f"--http-port={http}", "--grpc-port=0"], options) as (runner, server):
        wait_for_ok(runner, http, "/v2/health/ready")
        assert classify(f"http://127.0.0.1:{http}") == ["virginica"]
        assert set(server.uids()) == set(server.gids()) == {10001}
        assert container.health(server, options).returncode == 0
        # What a read-only root would refuse.
        assert (
            container.shell("find / -xdev -user 10001 ! -path '/tmp*' ! -path '/cache*' 2>&- || true") == ""
        )
        server.terminate()
        assert runner.wait(30) == 0
    assert set(container.config["Volumes"]) == {"/cache", "/tmp"}
    assert container.shell('touch /tmp/a "$XDG_CACHE_HOME/a" && ls /cache/a') == "/cache/a"


def test_the_health_check_follows_flags_and_needs_no_key_or_certificate(container, models, tmp_path):
    (tls := tmp_path / "tls").mkdir()
    write_certificate(tls)
    http, metrics = free_ports(2)
    flags = [f"--http-port={http}", "--grpc-port=0", "--metrics-port", metrics, "--grace-seconds=100"]
    flags += ["--api-key=secret", "--tls-key=/tls/tls.key", "--tls-client-ca=/tls/tls.crt"]
    options = [
        f"--volume={models}:/models:ro",
        f"--volume={tls}:/tls:ro",
        "--env=BATCHLINE_TLS_CERT=/tls/tls.crt",
    ]
    with container.serving(flags, options) as (runner, server):
        wait_for_ok(runner, metrics, "/v2/health/ready", tls=True)
        assert container.health(server, options).returncode == 0
        server.terminate()
        wait_until(lambda: "not ready: status 503" in container.health(server, options).stderr)


def test_it_has_no_build_tools(container):
    assert (
        container.shell("for tool in sh cc gcc uv pytest; do command -v $tool; done; true") == "/usr/bin/sh"
    )


def test_the_packages_take_under_300_mib_without_bytecode(container):
    listing = container.shell(
        "du -sk --apparent-size --exclude=__pycache__ /opt/batchline/lib/*/site-packages/*"
    )
    sizes = sorted((int(line.split()[0]) / 1024, line.split("/")[-1]) for line in listing.splitlines())
    total = sum(size for size, _ in sizes)
    print(f"{total:.0f} MiB:", *(f"{name} {size:.0f}" for size, name in sizes[:-13:-1]))
    assert 100 < total < 300


def test_build_arguments_add_an_extra_and_leave_the_runtime_to_the_base(buildah):
    container = Container(buildah, "vendor", "--build-arg=EXTRAS=webgpu", "--build-arg=RUNTIME=base")
    packages = container.shell("ls /opt/batchline/lib/*/site-packages").split()
    assert "onnxruntime_ep_webgpu" in packages
    assert "onnxruntime" not in packages
