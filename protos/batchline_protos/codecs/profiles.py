"""A profile as JSON, and as the trace events that Perfetto and Chrome open."""

from itertools import accumulate

import msgspec
from msgspec.structs import asdict

from batchline_protos.profile import Profile


def encode_profile(model: str, profile: Profile) -> bytes:
    return msgspec.json.encode({"model": model, "totals": profile.totals, **asdict(profile)})


def decode_profile(encoded: bytes) -> Profile:
    return msgspec.json.decode(encoded, type=Profile)


def encode_trace(model: str, profile: Profile) -> bytes:
    """A track for each device. Layers lie end to end, since the gaps are mostly the profiler's own work."""
    devices = dict.fromkeys(layer.device for layer in profile.layers)
    tracks = {device: number for number, device in enumerate(devices, 1)}
    events: list[dict[str, object]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": model}}]
    for device, track in tracks.items():
        label = f"{device} (emulated)" if profile.emulated and device != "cpu" else device
        events.append({"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": label}})
    starts = accumulate((layer.time_us for layer in profile.layers), initial=0.0)
    for layer, start in zip(profile.layers, starts, strict=False):
        span = {"ph": "X", "pid": 1, "tid": tracks[layer.device], "ts": round(start, 1), "dur": layer.time_us}
        events.append({"name": layer.name, "cat": layer.op, **span, "args": layer})
    about = {"totals": profile.totals, **asdict(profile)}
    del about["layers"]
    return msgspec.json.encode({"traceEvents": events, "otherData": about})
