"""A profile for people."""

from collections.abc import Iterator

from batchline.telemetry.logs import one_line
from batchline_protos.profile import Layer, Profile

_HEADINGS = ("time (us)", "share", "cycles", "bytes read", "written", "device", "op", "layer")
_FIGURES = 5


def profile_table(model: str, profile: Profile) -> str:
    where = f"{profile.device}, emulated" if profile.emulated else profile.device
    if profile.device == "cpu":
        where += f", {profile.threads} thread{'s' * (profile.threads > 1)}"
    lines = [f"{model} on {where}", "", *_layer_lines(profile), ""]
    for role, footprints in (("input ", profile.inputs), ("output", profile.outputs)):
        for name, each in footprints.items():
            lines.append(f"{role} {name}  {each.datatype} {list(each.shape)}  {each.bytes:,} bytes")
    if profile.emulated:
        lines.append("These times are an emulator's, and say nothing of real hardware.")
    return "\n".join(map(one_line, [*lines, *profile.notes]))


def _layer_lines(profile: Profile) -> Iterator[str]:
    """Names come last, because they can be long."""
    totals = profile.totals
    total = Layer("total", "", "", totals.time_us, totals.bytes_read, totals.bytes_written, totals.cycles)
    rows = [_HEADINGS, *(_cells(layer, totals.time_us) for layer in (*profile.layers, total))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    columns = [index for index, name in enumerate(_HEADINGS) if name != "cycles" or totals.cycles is not None]
    for row in rows:
        cells = (
            (str.rjust if index < _FIGURES else str.ljust)(row[index], widths[index]) for index in columns
        )
        yield "  ".join(cells).rstrip()


def _cells(layer: Layer, total_us: float) -> tuple[str, ...]:
    counts = (layer.cycles, layer.bytes_read, layer.bytes_written)
    return (
        f"{'~' * layer.time_estimated}{layer.time_us:,.0f}",
        f"{layer.time_us / (total_us or 1):.1%}",
        *("-" if count is None else f"{count:,}" for count in counts),
        layer.device,
        layer.op,
        layer.name,
    )
