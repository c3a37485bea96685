from contextlib import ExitStack, closing

import pytest

from tests.workers.python.harness import CONFIG, SCRIPTED, Subject


@pytest.fixture
def load(tmp_path):
    with ExitStack() as stack:

        def load(source=SCRIPTED, config=CONFIG, **options):
            return stack.enter_context(closing(Subject(tmp_path, source, config, **options)))

        yield load
