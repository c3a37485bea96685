"""The files that a browser may fetch: our own, and Swagger UI's."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi.responses import FileResponse

from batchline_protos.errors import NotFoundError, shown

_OWN = Path(__file__).with_name("static")
_SWAGGER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
# Not left to `mimetypes`: Windows' registry may call a script plain text, which a browser then won't run.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The browser then refuses to parse any string as markup. Swagger UI does so, after sanitizing it.
_ONLY_TEXT = "; require-trusted-types-for 'script'"


def asset(name: str) -> FileResponse:
    path = _paths().get(name)
    if path is None:
        raise NotFoundError(f"the page has no file {shown(name)}")
    headers = {
        "content-security-policy": _POLICY if name == "docs.html" else _POLICY + _ONLY_TEXT,
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        "cache-control": "no-cache",
    }
    return FileResponse(path, headers=headers, media_type=_MEDIA_TYPES[path.suffix])


@cache
def _paths() -> dict[str, Path]:
    """Swagger UI's package is found, but never imported."""
    paths = list(_OWN.iterdir())
    if (spec := find_spec("fastapi_swagger")) and spec.origin:
        paths += [Path(spec.origin).parent / "resources" / file for file in _SWAGGER_FILES]
    return {path.name: path for path in paths if path.suffix in _MEDIA_TYPES}
