"""Many requests under every fault at once. FAULTS_REQUESTS and FAULTS_SEED change the long run."""

import os
import re
import sys
import time

import pytest

from tests.faults import grpc
from tests.faults.models import MODELS
from tests.faults.seeded_run import SeededRun
from tests.faults.traffic import FLAWS, FORMS

REQUESTS = int(os.environ.get("FAULTS_REQUESTS", 1_000_000))
SEED = os.environ.get("FAULTS_SEED", "1")
FAULTS = (
    "bad_requests",
    "worker_raises",
    "worker_exits",
    "worker_hangs",
    "worker_killed",
    "worker_frozen_and_flooded",
    "offload_killed",
    "device_fails",
    "plain_updated",
    "python_reloaded",
    "pipeline_reloaded",
    "callers_vanish",
    "callers_stall",
)
SIGNS_IN_THE_LOG = (
    "lengths are padded together",
    "died of SIGKILL",
    "exited with status 3",
    "a run exceeded --run-timeout-seconds",
    "reads and writes large bodies failed",
    "falls back to the CPU",
)
long_run = [pytest.mark.full, pytest.mark.timeout(3600)]


@pytest.mark.parametrize(
    ("transport", "count", "rounds"),
    [
        pytest.param("ngh2", 6000, 2, marks=pytest.mark.timeout(600), id="short"),
        pytest.param("ngh2", REQUESTS, 7, marks=long_run, id="long"),
        pytest.param("grpcio", REQUESTS // 25, 3, marks=long_run, id="grpcio"),
    ],
)
def test_no_answer_is_wrong_missing_or_doubled_and_nothing_leaks(tmp_path, transport, count, rounds):
    # Beside grpcio, REST would take nearly all of the requests.
    forms = grpc.FORMS if transport == "grpcio" else FORMS
    run = SeededRun(tmp_path, MODELS, FAULTS, "--grpc-transport", transport, forms=forms)
    began = time.monotonic()
    problems = run.problems(SEED, count, rounds)
    ledger = run.ledger
    print(f"{ledger.asked} requests in {time.monotonic() - began:.0f} s, with seed {SEED}")
    print(ledger.outcomes, run.counted, ledger.answers, ledger.seen, *run.footprints, sep="\n")

    assert problems == []
    assert ledger.asked == ledger.outcomes.total() >= count
    assert set(ledger.answers) >= {
        (model, form) for model in MODELS for form in forms if form != "large json" or model == "plain"
    }
    assert [model for model in MODELS if max(run.batch_sizes[model]) < 2] == []
    refusals = [f"refusal: {cause}" for cause in (*FLAWS, "raises", "exits", "hangs", "flood")]
    signs = [*FAULTS, *refusals, "answer from qnn", "answer from cpu"]
    assert [sign for sign in signs if ledger.seen[sign] < rounds] == []
    assert [sign for sign in SIGNS_IN_THE_LOG if sign not in run.log] == []
    assert any(outcome == "cancelled" for _, outcome in run.counted)
    assert run.log.count("Traceback") == 2 * len(re.findall("LookupError: as ordered", run.log))


@pytest.mark.parametrize(
    ("fault", "findings"),
    [
        ("cross_rows", ["wrong"]),
        ("drop_reply", ["missing"]),
        ("double_reply", ["doubled|got the reply to"]),
        ("count_twice", ["miscounted"]),
        ("leak", ["leak: mebibytes", "leak: descriptors"]),
    ],
)
def test_the_run_finds_a_fault_that_is_planted(tmp_path, fault, findings):
    command = [sys.executable, "-m", "tests.faults.planted", fault]
    patience_seconds = 2 if fault == "drop_reply" else 20
    run = SeededRun(tmp_path, ["plain"], [], command=command, patience_seconds=patience_seconds)
    problems = "\n".join(run.problems(SEED, 4000, rounds=2))
    assert [each for each in findings if not re.search(each, problems)] == []
