"""What the page is given, without a browser."""

import re
import zipfile
from urllib.parse import urlencode

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.servers import ROOT, tensor
from tests.ui.models import AWKWARD_NAME

STATIC = ROOT / "server/batchline/ui/static"


def state(server, **choice):
    return server.call(f"/ui/state?{urlencode(choice)}").json


def row(server, name):
    return next(row for row in state(server)["models"] if row["name"] == name)


@pytest.mark.parametrize("path", ["/ui", "/docs"])
def test_a_page_names_only_files_that_the_server_has(server, path):
    page = server.call(path)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    links = re.findall(r'(?:src|href)="(.*?)"', page.body.decode())
    assert len(links) > 3
    assert {link: server.call(f"/{link}").status for link in links} == dict.fromkeys(links, 200)


@pytest.mark.parametrize("name", ["..%2Fstate.py", "..", "__init__.py", "%00"])
def test_nothing_else_is_served(server, name):
    assert server.call(f"/ui/static/{name}").status == 404


def test_a_trailing_slash_keeps_a_proxys_prefix(server):
    assert server.call("/ui/").headers["location"] == "../ui"


def test_the_wheel_holds_the_page(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {f"batchline/ui/static/{file.name}" for file in STATIC.iterdir()} <= set(archive.namelist())


def test_every_model_is_listed_with_its_state(server):
    rows = [(row["name"], row["version"], row["state"]) for row in state(server)["models"]]
    assert rows[:2] == [(AWKWARD_NAME, "1", "ready"), ("broken", "", "failed")]
    assert rows[-2:] == [("versioned", "1", "ready"), ("versioned", "2", "ready")]
    assert "model.onnx" in row(server, "broken")["reason"]
    assert row(server, "fallen")["fallback"]["active"]


def test_one_model_is_described(server):
    assert state(server, model="chain")["details"]["steps"] == ["echo"]
    assert state(server, model="broken")["details"] is None
    assert state(server, model="versioned", version="1")["details"]["inputs"][0]["datatype"] == "INT64"
    assert state(server, model="versioned", version="9")["chosen"]["version"] == "2"
    assert state(server, model="gone")["chosen"]["name"] == AWKWARD_NAME


def test_the_counts_are_those_of_the_metrics(server):
    server.infer("echo", tensor([[1.0], [2.0], [3.0]]))
    server.infer("echo", tensor([1.0]))
    (meter,) = row(server, "echo")["meters"]
    answered = server.metric("batchline_requests_total", model="echo", outcome="success")
    assert meter["answered"] == meter["latencies"][-1] == answered > 0
    assert meter["failed"] == server.metric("batchline_requests_total", model="echo") - answered > 0
    assert meter["batch_rows"] == server.metric("batchline_batch_size_sum", model="echo")
