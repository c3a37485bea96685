"""The text of a scrape. It is written on the event loop, so it must be quick even with many models."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prometheus_client.core import Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

_MAX_FORMS = 4


class _Form(NamedTuple):
    """A scrape with its values left blank."""

    series: Sequence[object]
    text: str


class Exposition:
    """The library takes far longer to write a series' name and labels than its value, and only values change
    from one scrape to the next. So its text is kept, and filled in again while the series stay the same."""

    def __init__(self, metrics: Collector) -> None:
        self._metrics = metrics
        self._forms: dict[str, _Form] = {}

    def scrape(self, accept: str) -> tuple[bytes, str]:
        """The body and its content type. Samples must have no timestamps or exemplars."""
        encode, content_type = choose_encoder(accept)
        families = list(self._metrics.collect())
        samples = [sample for family in families for sample in family.samples]
        series = [*(family.name for family in families), *(sample[:2] for sample in samples)]
        numbers = [sample.value for sample in samples]
        texts = {number: floatToGoString(number) for number in set(numbers)}  # type: ignore[no-untyped-call]
        values = tuple(map(texts.__getitem__, numbers))
        form = self._forms.get(content_type)
        if form and form.series == series:
            return (form.text % values).encode(), content_type
        body = encode(_Collected(families))
        if len(self._forms) >= _MAX_FORMS:
            self._forms.clear()
        self._forms[content_type] = _Form(series, _blanked(body.decode()))
        return body, content_type


class _Collected(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _blanked(text: str) -> str:
    """Each line but a comment is one sample, in the order collected, and ends with its value."""
    lines = text.replace("%", "%%").split("\n")
    return "\n".join(line if line[:1] in "#" else f"{line.rpartition(' ')[0]} %s" for line in lines)
