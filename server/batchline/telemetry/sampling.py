"""Settles the usual sampling decisions ahead of the SDK, which takes tens of microseconds to drop a span."""

import random
import re
from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Sampler, TraceIdRatioBased

# OpenTelemetry's specification fixes a ratio sampler's description, which is all that ParentBased shows.
_RATIO = re.compile(r"(?:ParentBased\{root:)?TraceIdRatioBased\{([^}]+)\}")
_W3C_FIELDS = {"traceparent", "tracestate", "baggage"}
_UNSAMPLED_FLAGS = frozenset({"-00", "-02", b"-00", b"-02"})


class Presampler(RandomIdGenerator):
    """A ratio sampler keeps trace ids below a bound. This draws the lot first, and then makes such an id."""

    def __init__(self, sampler: Sampler) -> None:
        description = sampler.get_description()
        ratio = _RATIO.match(description)
        self._rate = float(ratio[1]) if ratio else 1.0
        fields = propagate.get_global_textmap().fields
        self._fields = frozenset(form for field in fields for form in (field.lower(), field.lower().encode()))
        self._obeys_traceparent = description.startswith("ParentBased{") and fields == _W3C_FIELDS

    def drops(self, headers: Mapping[Any, Any]) -> bool:
        """False if the request is sampled, or if only the SDK can tell. Headers are all bytes or all text."""
        if self._fields.isdisjoint(headers):
            return random.random() >= self._rate
        parent = headers.get(b"traceparent") or headers.get("traceparent") or ""
        return self._obeys_traceparent and parent[-3:] in _UNSAMPLED_FLAGS

    def drops_orphan(self, headers: Mapping[Any, Any]) -> bool:
        """For a request that `drops` let through, and that has turned out to have no parent."""
        return not self._fields.isdisjoint(headers) and random.random() >= self._rate

    def generate_trace_id(self) -> int:
        bound = TraceIdRatioBased.get_bound_for_rate(self._rate)
        return random.getrandbits(64) << 64 | random.randrange(1, max(2, bound))

    def is_trace_id_random(self) -> bool:
        return self._rate == 1
