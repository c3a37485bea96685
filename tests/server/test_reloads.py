"""Loading, updating and unloading the models of a repository while it serves."""

import asyncio
import json
import os
import shutil
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, closing, suppress

import numpy as np
import psutil
import pytest
from tritonclient.utils import InferenceServerException

from batchline.models import loader
from batchline.models.catalog import Catalog
from batchline.models.control import Control
from batchline.models.lifecycle import Entry, State
from batchline.models.registry import Registry
from batchline.models.watching import Watcher
from batchline_protos.errors import SetupError
from tests import graphs
from tests.servers import Server, batchline, request_bytes, tensor, triton_inputs, wait_until

EXPLICIT = ("--model-control-mode", "explicit")
WATCH = ("--watch", "--watch-seconds", 0.02)


def put(repository, name, factor, version=1):
    """A model that multiplies by the factor."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    return graphs.save(folder, graphs.linear(np.eye(2, dtype="f") * factor), "model")


def factor_of(server, name):
    reply = server.infer(name, tensor([[1, 1]]))
    return reply.data[0] if reply.status == 200 else None


def control(server, action, name, **body):
    return server.call(f"/v2/repository/models/{name}/{action}", json.dumps(body))


def index(server):
    return {row.pop("name"): row for row in server.call("/v2/repository/index", b"").json}


@pytest.fixture
def repository(tmp_path):
    put(tmp_path / "models", "m", 1)
    return tmp_path / "models"


@pytest.fixture
def serve(repository):
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(closing(Server(repository, *flags)))


@pytest.mark.parametrize("flags", [EXPLICIT, WATCH])
def test_twenty_reloads_under_load_lose_nothing_and_mix_nothing(serve, repository, pool, flags):
    server, done = serve(*flags, "--max-batch-size", 4), threading.Event()

    def call(transport):
        seen = set()
        with server.client(transport) as client:
            while not done.is_set():
                reply = client.infer("m", triton_inputs(transport, {"x": np.ones((9, 2), "f")}))
                head = reply.get_response()
                version = int(head["model_version"] if transport == "http" else head.model_version)
                assert (reply.as_numpy("y") == version).all()
                seen.add(version)
        return seen

    callers = [pool.submit(call, transport) for transport in ["http", "grpc"] * 3]
    try:
        for version in range(2, 22):
            put(repository, "m", version, version)
            if flags is EXPLICIT:
                with server.client(["http", "grpc"][version % 2]) as client:
                    client.load_model("m")
            wait_until(lambda version=version: factor_of(server, "m") == version)
    finally:
        done.set()
    assert all(len(caller.result()) > 5 for caller in callers)
    assert server.call("/v2/models/m").json["versions"] == ["21"]


def test_the_api_is_refused_without_its_flag(serve):
    server = serve()
    for action in ("load", "unload"):
        refusal = control(server, action, "m")
        assert (refusal.status, "--model-control-mode explicit" in refusal.json["error"]) == (403, True)
    with server.client("grpc") as client, pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
        client.unload_model("m")
    assert index(server) == {"m": {"version": "1", "state": "READY", "reason": ""}}
    assert "model_repository" not in server.call("/v2").json["extensions"]


def test_a_broken_model_fails_the_same_way_each_time_and_an_update_leaves_the_old_one(serve, repository):
    server = serve(*EXPLICIT)
    put(repository, "broken", 1).write_bytes(b"junk")
    first, second = (control(server, "load", "broken") for _ in range(2))
    assert (first.status, first.body) == (400, second.body)
    assert index(server)["broken"]["state"] == "UNAVAILABLE"
    assert "not an ONNX model" in index(server)["broken"]["reason"]
    put(repository, "m", 2, version=2).write_bytes(b"junk")
    assert control(server, "load", "m").status == 400
    assert (factor_of(server, "m"), index(server)["m"]["state"]) == (1, "READY")
    assert str(repository) not in first.json["error"] + index(server)["m"]["reason"]
    assert control(server, "load", "absent").status == 404
    assert control(server, "load", "m", parameters={"file:1/model.onnx": "AAAA"}).status == 403


def test_only_the_named_models_load_at_start(serve, repository):
    put(repository, "other", 2)
    server = serve(*EXPLICIT, "--load-model", "other")
    assert (index(server)["m"], factor_of(server, "other")) == (
        {"state": "UNAVAILABLE", "reason": "unloaded"},
        2,
    )
    with server.client("grpc") as client:
        client.load_model("m")
        client.unload_model("other")
        assert [each.state for each in client.get_model_repository_index().models] == ["READY", "UNAVAILABLE"]


def test_a_slow_load_delays_no_other_model_and_no_probe(serve, repository, pool):
    server = serve(*EXPLICIT)
    slow = [repository / f"slow{number}" for number in range(3)]
    for folder in slow:
        folder.mkdir()
        (folder / "model.gated").touch()
        (folder / "loading").touch()
    loads = [pool.submit(control, server, "load", folder.name) for folder in slow]
    wait_until(lambda: [row["state"] for row in index(server).values()].count("LOADING") == 3)
    put(repository, "m", 2)
    assert (control(server, "load", "m").status, factor_of(server, "m")) == (200, 2)
    assert [server.call(path).status for path in ("/v2/health/ready", "/v2/models/slow0/ready")] == [200, 503]
    for folder in slow:
        (folder / "loading").unlink()
    assert [load.result().status for load in loads] == [200] * 3


def test_a_load_succeeds_although_an_unload_waits_behind_it(serve, repository, pool):
    server = serve(*EXPLICIT)
    (repository / "g").mkdir()
    (repository / "g/model.gated").touch()
    (loading := repository / "g/loading").touch()
    load = pool.submit(control, server, "load", "g")
    wait_until(lambda: index(server)["g"]["state"] == "LOADING")
    with server.connect() as unload:
        unload.send(request_bytes("/v2/repository/models/g/unload", b""))
        assert index(server)["g"]["state"] == "LOADING"
        loading.unlink()
        assert (load.result().status, unload.response().status) == (200, 200)


def test_unloading_answers_what_was_accepted(serve, repository, pool):
    (repository / "g").mkdir()
    (journal := repository / "g/model.gated").touch()
    (closed := repository / "g/closed").touch()
    server = serve(*EXPLICIT)
    call = pool.submit(server.infer, "g", tensor([[5]]))
    wait_until(journal.read_text)
    unload = pool.submit(control, server, "unload", "g")
    wait_until(lambda: index(server)["g"]["state"] == "UNLOADING")
    assert server.infer("g", tensor([[5]])).status == 404
    closed.unlink()
    assert (call.result().data, unload.result().status) == ([5], 200)


def test_unloading_gives_back_memory_and_threads(serve, repository):
    server = serve(*EXPLICIT, "--lanes", 1)
    process = psutil.Process(server.process.pid)
    (repository / "big").mkdir()
    graphs.save(repository / "big", graphs.linear(np.ones((4096, 4096), "f")), "model")
    before, threads = process.memory_info().rss, process.num_threads()
    for _ in range(2):
        assert control(server, "load", "big").status == 200
        assert server.infer("big", tensor([[1] * 4096])).data[0] == 4096
        assert process.memory_info().rss > before + 60e6
        control(server, "unload", "big")
    assert process.memory_info().rss < before + 25e6
    wait_until(lambda: process.num_threads() <= threads + 1)


def test_watching_follows_new_changed_broken_and_removed_models(serve, repository):
    server = serve(*WATCH)
    (repository / "flow").mkdir()
    (repository / "flow/model.toml").write_text('steps = [{model = "new"}]')
    wait_until(lambda: index(server).get("flow", {}).get("reason"))
    path = put(repository, "new", 3)
    wait_until(lambda: factor_of(server, "new") == factor_of(server, "flow") == 3)
    path.write_bytes(b"junk")
    wait_until(lambda: index(server)["new"]["reason"])
    assert factor_of(server, "new") == 3
    put(repository, "new", 4)
    wait_until(lambda: factor_of(server, "flow") == 4)
    shutil.rmtree(repository / "new")
    wait_until(lambda: "new" not in index(server))
    assert (server.log.count("loaded 'm'"), factor_of(server, "m")) == (1, 1)


def test_a_folder_that_cannot_be_named_stops_neither_the_watcher_nor_the_index(serve, repository):
    server = serve(*WATCH)
    (repository / "deep").mkdir()
    (repository / "deep/model.toml").write_text("a = " + "[" * 5000)
    put(repository, "ansi", 1).write_bytes(b"junk")
    with suppress(OSError, UnicodeError):  # Some file systems take only Unicode.
        (repository / "ansi").rename(repository / os.fsdecode(b"caf\xe9"))
    wait_until(
        lambda: sum(bool(row["reason"].removeprefix("unloaded")) for row in index(server).values()) == 2
    )
    put(repository, "new", 3)
    wait_until(lambda: factor_of(server, "new") == 3)


def test_an_unexpected_fault_fails_the_load_and_the_next_one_works(repository, monkeypatch):
    def no_threads(_):
        raise RuntimeError("can't start new thread")

    async def main():
        registry = Registry()
        entry = registry.entries["m"] = Entry("m", repository / "m", {})
        loads = loader.Loader(registry, 1)
        with monkeypatch.context() as patch:
            patch.setattr(loader, "load_task", no_threads)
            with pytest.raises(SetupError, match="RuntimeError"):
                await loads.load(entry)
        assert entry.state is State.FAILED
        await loads.load(entry)
        assert entry.state is State.SERVING
        await loads.close()

    asyncio.run(main())


def test_the_watcher_outlives_looks_that_fail_and_says_so_once(repository, caplog):
    async def main():
        catalog = Catalog(loader.Loader(Registry(), 1), [repository], {})
        looks = []

        async def rescan():
            looks.append(None)
            if len(looks) == 3:
                catalog.registry.stopping.set()
            raise RuntimeError("can't start new thread")

        catalog.rescan = rescan
        await Watcher(catalog).run(0.001)
        return len(looks)

    assert (asyncio.run(main()), caplog.text.count("could not be looked at")) == (3, 1)


def test_a_bundle_that_is_replaced_leaves_no_folder(repository, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    bundle = tmp_path / "b.batchline"
    assert batchline("compile", repository / "m", "--device", "cpu", "--output", bundle).returncode == 0
    with closing(Server(bundle, "--name", "b", *EXPLICIT, TMPDIR=str(scratch))) as server:
        for action, folders in [("load", 1), ("load", 1), ("unload", 0)]:
            assert control(server, action, "b").status == 200
            assert len(list(scratch.glob("batchline-*"))) == folders


def test_a_hundred_models_load_and_then_cost_no_cpu(serve, repository):
    for number in range(99):
        put(repository, f"m{number}", number)
    server = serve()
    assert [factor_of(server, f"m{number}") for number in range(99)] == list(range(99))
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(1)  # What is measured is a span of time.
    assert sum(process.cpu_times()[:2]) - before < 0.1


def test_the_command_line_that_kserve_gives_triton(repository):
    flags = ["--allow-grpc=true", "--allow-http", "true", "--strict-model-config=false", "--metrics-port=0"]
    flags += ["--metrics-address=127.0.0.1", "--grpc-infer-thread-count=2", "--log-file=unused.log"]
    with closing(Server(f"--model-store={repository}", *flags, "--log-verbose", 0)) as server:
        assert factor_of(server, "m") == 1
        assert "no effect here: --strict-model-config" in server.log
        metrics = f"http://127.0.0.1:{server.ports['metrics']}"
        with urllib.request.urlopen(f"{metrics}/metrics") as reply:
            assert b"batchline_requests_total" in reply.read()
        server.port = server.ports["metrics"]
        assert server.call("/v2/models/m").status == 404
    with closing(
        Server("--model_dir", repository / "m", "--model_name=mine", "--enable_grpc=false")
    ) as server:
        assert (factor_of(server, "mine"), server.grpc_port) == (1, None)
    assert "--grpc-use-ssl" in batchline("serve", repository, "--grpc-use-ssl=1").stderr


def test_watching_keeps_what_a_caller_has_loaded_and_unloaded(serve, repository):
    server = serve(*EXPLICIT, "--watch", "--watch-seconds", 0.2)
    config = {"config": json.dumps({"max_batch_size": 7})}

    def max_batch_size(name):
        return server.call(f"/v2/models/{name}/config").json["max_batch_size"]

    for name in ("m", "new", "dropped"):
        put(repository, name, 2)
        assert control(server, "load", name, parameters=config).status == 200
    control(server, "unload", "dropped")
    for factor in (3, 4):  # Once the watcher has found these, it has seen all that came before.
        put(repository, "witness", factor)
        wait_until(lambda factor=factor: factor_of(server, "witness") == factor)
    assert (max_batch_size("m"), max_batch_size("new"), factor_of(server, "dropped")) == (7, 7, None)
    put(repository, "new", 5)
    wait_until(lambda: factor_of(server, "new") == 5)
    assert max_batch_size("new") == 7
    control(server, "load", "new")
    assert max_batch_size("new") != 7


def test_files_that_a_caller_has_loaded_are_not_loaded_again(repository):
    async def main():
        catalog = Catalog(loader.Loader(Registry(), 1), [repository], {})
        registry, watcher = catalog.registry, Watcher(catalog)
        put(repository, "new", 2)
        await Control(catalog, allowed=True).load("new", {})
        loaded = registry.models["new"]
        put(repository, "witness", 3)
        watching = asyncio.create_task(watcher.run(0.001))
        await asyncio.to_thread(wait_until, lambda: "witness" in registry.models)
        async with registry.entries["new"].turn:
            assert registry.models["new"] is loaded
        await catalog.loader.close()
        await watching

    asyncio.run(main())


@pytest.mark.parametrize("stage", ["load_task", "WorkerModel", "Front"])
def test_a_load_that_fails_late_closes_its_worker(repository, monkeypatch, stage):
    closed, load_model = [], loader.load_model

    def noting_close(*arguments):
        loaded = load_model(*arguments)
        loaded.worker.close = lambda: closed.append(loaded.source.name)
        return loaded

    monkeypatch.setattr(loader, "load_model", noting_close)
    monkeypatch.setattr(loader, "load_task", lambda _: "it lacks a tokenizer")
    monkeypatch.setattr(loader, stage, lambda *_: 1 / 0)

    async def main():
        with pytest.raises(SetupError, match="ZeroDivisionError"):
            await loader.Loader(Registry(), 1).load(Entry("m", repository / "m", {}))

    asyncio.run(main())
    assert closed == ["m"]


NOTING_FREED_MODELS = """
import sys, weakref
from batchline.cli.main import main
from batchline.models.model import Model

def noting(model, *arguments, create=Model.__init__):
    create(model, *arguments)
    weakref.finalize(model, print, "freed", model.name, file=sys.stderr)

Model.__init__ = noting
main()
"""


def test_a_model_that_was_loaded_at_start_is_freed_when_it_is_replaced(repository):
    (repository / "flow").mkdir()
    (repository / "flow/model.toml").write_text('steps = [{model = "m"}]')
    with closing(
        Server(repository, *EXPLICIT, command=[sys.executable, "-c", NOTING_FREED_MODELS])
    ) as server:
        assert factor_of(server, "flow") == 1
        for name in ("flow", "m"):
            for count, action in enumerate(["load", "unload"], 1):
                assert control(server, action, name).status == 200
                assert server.log.count(f"freed {name}\n") == count
