"""The Compose files, as Compose itself resolves them."""

import json
from pathlib import Path

import pytest

from tests.deploy.programs import DOCKER, output

pytestmark = pytest.mark.full


def resolved(*overrides, **variables):
    files = [f"--file={DOCKER / name}" for name in ("compose.yaml", *overrides)]
    return json.loads(
        output("docker-compose", *files, "config", "--format=json", MODELS="/srv/models", **variables)
    )


def test_alone_the_server_has_no_key_and_sends_no_traces():
    services = resolved()["services"]
    assert list(services) == ["batchline"]
    assert services["batchline"]["environment"].get("BATCHLINE_API_KEY") is None
    assert services["batchline"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == ""


def test_the_monitoring_profile_is_wired_and_publishes_on_loopback():
    project = resolved(COMPOSE_PROFILES="monitoring", BATCHLINE_API_KEY="secret")
    services = project["services"]
    assert set(services) == {"batchline", "prometheus", "grafana", "jaeger"}
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
    variables = services["batchline"]["environment"]
    assert variables["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://jaeger:4318"
    assert variables["BATCHLINE_API_KEY"] == project["configs"]["api-key"]["content"] == "secret"
    mounts = services["prometheus"]["volumes"] + services["grafana"]["volumes"]
    assert [Path(mount["source"]).is_file() for mount in mounts if mount["type"] == "bind"] == [True] * 5


@pytest.mark.parametrize("device", ["npu", "dpu", "gpu"])
def test_a_device_is_passed_in(device):
    project = resolved(f"devices/{device}.yaml", DEVICE_GROUP="109", XCLBIN="/srv/dpu.xclbin")
    server = project["services"]["batchline"]
    assert server["environment"]["BATCHLINE_DEVICE"] == device
    assert server.get("devices") or server["deploy"]["resources"]["reservations"]["devices"]
