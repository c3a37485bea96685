"""How each of our errors is answered over HTTP."""

import orjson

from batchline.rest.coding import JSON, Response
from batchline_protos.errors import BatchlineError

_STATUSES = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "cancelled": 499,
    "error": 500,
    "unsupported": 501,
    "unavailable": 503,
    "expired": 503,
}
_ERROR_HEADERS = {401: (*JSON, (b"www-authenticate", b"Bearer")), 503: (*JSON, (b"retry-after", b"1"))}


def error_response(error: BatchlineError) -> Response:
    status = _STATUSES[error.outcome]
    return status, _ERROR_HEADERS.get(status, JSON), orjson.dumps({"error": str(error)})
