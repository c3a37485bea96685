from contextlib import closing

import pytest

from tests.bench.scripted import ScriptedServer


@pytest.fixture
def scripted():
    with closing(ScriptedServer()) as server:
        yield server
