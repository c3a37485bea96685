"""Schemathesis calls every documented route."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.full


def test_no_documented_route_fails(server):
    import schemathesis  # Only the dependency group `fuzz` installs it.

    schema = schemathesis.openapi.from_url(f"http://127.0.0.1:{server.port}/openapi.json")
    operations = [each.ok() for each in schema.get_all_operations()]
    assert len(operations) > 20
    for operation in operations:
        cases = st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode])

        @settings(max_examples=20, suppress_health_check=list(HealthCheck))
        @given(cases, st.sampled_from(["FP32", "words", "colours", None]))
        def call(case, model):
            if model and "name" in (case.path_parameters or ()):
                case.path_parameters["name"] = model
            reply = case.call()
            assert reply.status_code < 500, reply.text

        call()
