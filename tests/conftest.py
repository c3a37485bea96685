import os

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def grpc_transport(request):
    """What `server` and `serve` use. `on_both_grpc_transports` varies it."""
    return getattr(request, "param", "ngh2")


def pytest_collection_modifyitems(items):
    def repeats_rest(item):
        cases = item.callspec.params if hasattr(item, "callspec") else {}
        protocol = cases.get("transport") or cases.get("protocol") or "grpc"
        return cases.get("grpc_transport") == "grpcio" and not protocol.startswith("grpc")

    items[:] = [item for item in items if not repeats_rest(item)]
