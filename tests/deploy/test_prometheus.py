"""The rules and the dashboard, on a real Prometheus with the Compose file's configuration."""

import json
import math
import shutil
import urllib.parse
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import yaml

from tests import graphs
from tests.deploy.monitoring import RULES, panel_queries, rules
from tests.deploy.programs import DOCKER, free_ports, output, running, wait_for_ok
from tests.servers import ROOT, Server, tensor, wait_until
from tests.workers.accelerated.networks import dense

pytestmark = pytest.mark.full
KEY = "for-prometheus"


def test_every_rule_passes_its_unit_test():
    tests = Path(__file__).with_name("rules_test.yaml")
    output("promtool", "test", "rules", tests)
    names = [rule.get("alert") or rule["record"] for rule in rules()]
    assert [name for name in names if name not in tests.read_text()] == []


@contextmanager
def prometheus(folder, target_port):
    """Gives a function from a query to its results."""
    config = yaml.safe_load((DOCKER / "monitoring/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{target_port}"]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    (folder / "api-key").write_text(KEY)
    shutil.copy(RULES, folder)
    [port] = free_ports(1)

    def query(text):
        url = f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(text)}"
        with urllib.request.urlopen(url) as reply:
            return json.load(reply)["data"]["result"]

    flags = f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"
    with running("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}") as process:
        wait_for_ok(process, port, "/-/ready")
        yield query


def test_every_panel_has_data_and_a_real_fallback_alerts(tmp_path):
    (faults := tmp_path / "faults").mkdir()
    flags = "--device=qnn", "--fallback=cpu", "--metrics-port=0", f"--api-key={KEY}"
    faulty = {"PYTHONPATH": str(ROOT / "tests/workers/accelerated/faulty"), "FAULTS": str(faults)}
    with (
        closing(Server(graphs.save(tmp_path, dense()), *flags, **faulty)) as server,
        prometheus(tmp_path, server.ports["metrics"]) as query,
    ):

        def infer(row):
            return server.infer("dense", tensor([row]), headers={"Authorization": f"Bearer {KEY}"})

        def has_data_under_traffic(text):
            assert (infer([1, 2, 3, 4]).status, infer([1]).status) == (200, 400)
            return any(math.isfinite(float(result["value"][1])) for result in query(text))

        for text in [*panel_queries(), "pod:batchline_queue_seconds:mean1m"]:
            print("waiting for", text)
            wait_until(lambda text=text: has_data_under_traffic(text))
        assert infer([1, 2, 3, 4]).json["parameters"]["device"] == "qnn"
        assert query('ALERTS{alertstate="firing"}') == []

        (faults / "gone").touch()
        assert infer([1, 2, 3, 4]).json["parameters"]["device"] == "cpu"
        [alert] = wait_until(lambda: query('ALERTS{alertstate="firing"}'))
        assert {"alertname": "BatchlineFallback", "model": "dense", "device": "qnn"}.items() <= alert[
            "metric"
        ].items()
