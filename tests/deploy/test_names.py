"""The deployment files name only what the server has. These need no outside program."""

import re
import shutil
import tomllib
from contextlib import closing

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from batchline.options import LogOptions, ModelOptions, ServerOptions
from tests.deploy.monitoring import DASHBOARD, rules
from tests.deploy.programs import CHART, DOCKER, IRIS
from tests.servers import ROOT, Server

OPTIONS = {name for group in (LogOptions, ModelOptions, ServerOptions) for name in group.__struct_fields__}


def found(pattern, files):
    return {name for file in files for name in re.findall(pattern, file.read_text())}


def samples(server):
    families = text_string_to_metric_families(server.call("/metrics").body.decode())
    return [sample for family in families for sample in family.samples]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    for name in ("iris", "spare"):
        shutil.copy(IRIS, models / f"{name}.onnx")
    (models / "broken.onnx").write_text("not a model")
    flags = "--device=vitisai", "--fallback=cpu", "--max-queue=7", "--model-control-mode=explicit"
    with closing(Server(models, *flags)) as server:
        yield server


def test_the_charts_flags_exist():
    flags = found(r"--([a-z][\w-]+)=", (CHART / "templates").iterdir())
    assert "api-key-file" in flags
    assert flags <= {name.replace("_", "-") for name in OPTIONS}


def test_the_containers_variables_exist():
    variables = found(r"BATCHLINE_(\w+)", [DOCKER / "Dockerfile", *DOCKER.rglob("*.yaml")])
    assert "METRICS_PORT" in variables
    assert variables <= {name.upper() for name in OPTIONS}


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_dashboard_and_the_rules_name_real_metrics(server):
    queries = " ".join([DASHBOARD.read_text(), *(rule["expr"] for rule in rules())])
    names = set(re.findall(r"\b(?:batchline|process)_\w+", queries))
    assert len(names) > 10
    assert names <= {sample.name for sample in samples(server)}


def test_a_model_that_failed_is_down_and_one_that_was_unloaded_is_not(server):
    def readiness():
        gauges = [sample for sample in samples(server) if sample.name == "batchline_model_ready"]
        return {(gauge.labels["model"], gauge.labels["version"]): gauge.value for gauge in gauges}

    assert readiness() == {("iris", "1"): 1, ("spare", "1"): 1, ("broken", ""): 0}
    for name in ("spare", "broken"):
        assert server.call(f"/v2/repository/models/{name}/unload", b"").status == 200
    assert readiness() == {("iris", "1"): 1}


def test_the_queues_capacity_is_its_option(server):
    assert server.metric("batchline_queue_capacity", model="iris") == 7
