"""The one check that every request passes, before its body is read."""

import re
from collections.abc import Mapping
from time import perf_counter

from batchline.access.keys import Keys
from batchline.access.limits import Limits
from batchline.access.origins import Origins
from batchline.options import ServerOptions
from batchline.telemetry.observer import ModelObserver
from batchline_protos.errors import BatchlineError, ForbiddenError, UnauthorizedError

_NEEDS_NO_KEY = re.compile(
    r"/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
    r"|/inference\.GRPCInferenceService/(ServerLive|ServerReady|ModelReady)|/grpc\.health\.v1\.Health/\w+"
    # The web pages' own files, which hold no data: they have to load before they can ask for a key.
    r"|/docs|/ui(/|/static/[\w./-]+)?"
)


class Gate:
    def __init__(self, options: ServerOptions, observer: ModelObserver) -> None:
        """Refusals are counted by the observer. Raises SetupError."""
        self.keys = Keys(options.api_key, options.api_key_file)
        self.origins = Origins(options.host, options.allow_origin, options.allow_host)
        self.limits = Limits(options)
        self._observer = observer
        self._last_with_good_host: object = None

    def refusal(self, path: str, headers: Mapping[bytes, bytes]) -> BatchlineError | None:
        """For a route or a gRPC method. Header names are in lower case, and gRPC's authority is the host."""
        try:
            self.origins.check(headers)
            if not (self._has_key(headers) or _NEEDS_NO_KEY.fullmatch(path)):
                wrong = "the key is not valid" if b"authorization" in headers else "a key is needed"
                raise UnauthorizedError(f"{wrong}; send it as `Authorization: Bearer KEY`")
        except (ForbiddenError, UnauthorizedError) as error:
            self._observer.failed(error, perf_counter())
            return error.with_traceback(None)
        return None

    def admits(self, headers: Mapping[bytes, bytes]) -> bool:
        """The same, but quicker, for headers that are never changed and are known not to be a browser's."""
        if headers is not self._last_with_good_host:
            if not self.origins.allows_host(headers.get(b"host", b"")):
                return False
            self._last_with_good_host = headers
        return not self.keys.required or self._has_key(headers)

    def _has_key(self, headers: Mapping[bytes, bytes]) -> bool:
        return not self.keys.required or self.keys.accept(headers.get(b"authorization", b""))
