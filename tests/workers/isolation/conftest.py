from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.workers.isolation.harness import Subject
from tests.workers.isolation.misbehaving import Doubler


@pytest.fixture
def lanes():
    with ThreadPoolExecutor(4) as executor:
        yield executor


@pytest.fixture
def isolate(tmp_path, lanes):
    """Its workers close before `lanes` does, which frees any call that a failed test left waiting."""
    with ExitStack() as stack:

        def isolate(inner=Doubler, *, load=True, **options):
            worker = Subject(inner, tmp_path, **options)
            stack.callback(worker.close)
            if load:
                worker.load()
            return worker

        yield isolate
