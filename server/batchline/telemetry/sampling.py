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
_NEVER = re.compile(r"(?:ParentBased\{root:)?AlwaysOffSampler")
# An invalid parent, such as one of zeros, counts as none, whatever its flags say.
_UNSAMPLED_PARENT = r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-0[02]"
_UNSAMPLED_TEXT, _UNSAMPLED_BYTES = re.compile(_UNSAMPLED_PARENT), re.compile(_UNSAMPLED_PARENT.encode())


class Presampler(RandomIdGenerator):
    """A ratio sampler keeps trace ids below a bound. This draws the lot first, and then makes such an id."""

    def __init__(self, sampler: Sampler) -> None:
        description = sampler.get_description()
        ratio = _RATIO.match(description)
        self._rate = float(ratio[1]) if ratio else 0.0 if _NEVER.match(description) else 1.0
        fields = propagate.get_global_textmap().fields
        # A propagator lists the headers that it writes. Others, such as B3's, also read more than those.
        self._reads_only_w3c = fields <= _W3C_FIELDS
        self._obeys_traceparent = description.startswith("ParentBased{") and "traceparent" in fields

    def drops(self, headers: Mapping[Any, Any]) -> bool:
        """False if the request is sampled, or if only the SDK can tell. Headers are all bytes or all text."""
        if not self._reads_only_w3c:
            return False
        if parent := headers.get(b"traceparent"):
            return self._obeys_traceparent and bool(_UNSAMPLED_BYTES.fullmatch(parent))
        if parent := headers.get("traceparent"):
            return self._obeys_traceparent and bool(_UNSAMPLED_TEXT.fullmatch(parent))
        return random.random() >= self._rate

    def drops_orphan(self, headers: Mapping[Any, Any]) -> bool:
        """For a request that `drops` let through, and that has turned out to have no parent."""
        was_drawn = self._reads_only_w3c and not (headers.get(b"traceparent") or headers.get("traceparent"))
        return not was_drawn and random.random() >= self._rate

    def generate_trace_id(self) -> int:
        bound = TraceIdRatioBased.get_bound_for_rate(self._rate)
        return random.getrandbits(64) << 64 | random.randrange(1, max(2, bound))

    def is_trace_id_random(self) -> bool:
        return self._rate == 1
