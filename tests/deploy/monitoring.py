"""The queries of the dashboard and of the rules."""

import json

import yaml

from tests.deploy.programs import CHART

DASHBOARD = CHART / "monitoring/dashboard.json"
RULES = CHART / "monitoring/rules.yaml"


def panel_queries():
    """As Grafana sends them when every variable is at All."""
    queries = [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
    for variable, value in {"$namespace": ".*", "$model": ".*", "$__rate_interval": "1m"}.items():
        queries = [query.replace(variable, value) for query in queries]
    return queries


def rules():
    return [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]
