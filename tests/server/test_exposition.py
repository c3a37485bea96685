"""A scrape that is filled in must be the very text that the library would write."""

import math

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.exposition import choose_encoder

from batchline.telemetry.exposition import Exposition


class Counts(dict):
    __hash__ = object.__hash__

    def collect(self):
        total = CounterMetricFamily("rows", "100% of them.", labels=["model"])
        level = GaugeMetricFamily("level", "Two\nlines.", labels=["model"])
        spread = HistogramMetricFamily("spread", "Seconds.", labels=["model"])
        for name, value in self.items():
            total.add_metric([name], value)
            level.add_metric([name], value / 3)
            spread.add_metric([name], [("0.1", 1), ("+Inf", value)], value / 7)
        return [total, level, spread]


@pytest.mark.parametrize("accept", ["", "application/openmetrics-text; version=1.0.0"])
def test_a_scrape_follows_its_values_and_its_series(accept):
    counts, registry = Counts(), CollectorRegistry()
    registry.register(counts)
    exposition, (encode, content_type) = Exposition(registry), choose_encoder(accept)
    odd = 'a "%s" \n# \\ é'
    for now in ({}, {}, {"a": 1, odd: 2}, {"a": 10**12, odd: math.inf}, {"b": 3, odd: 4}, {"b": 5}, {"b": 6}):
        counts.clear()
        counts.update(now)
        assert exposition.scrape(accept) == (encode(registry), content_type)
