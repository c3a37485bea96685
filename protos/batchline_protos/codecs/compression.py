"""HTTP content codings."""

import zlib

from batchline_protos.errors import InvalidInputError, TooLargeError, shown

_WINDOW_BITS = {"gzip": zlib.MAX_WBITS | 16, "deflate": zlib.MAX_WBITS}


def inflate(body: bytes, coding: str, max_bytes: int) -> bytes:
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body
    if coding not in _WINDOW_BITS:
        raise InvalidInputError(f"expected Content-Encoding gzip or deflate, got {shown(coding)}")
    inflater = zlib.decompressobj(_WINDOW_BITS[coding])
    try:
        inflated = inflater.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise InvalidInputError(f"the body is not valid {coding}: {error}") from None
    if len(inflated) > max_bytes:
        raise TooLargeError(f"the body inflates past the limit of {max_bytes} bytes (--max-request-bytes)")
    if not inflater.eof or inflater.unused_data:
        raise InvalidInputError(f"the body is not one whole {coding} stream")
    return inflated


def accepted_coding(accept_encoding: str) -> str | None:
    for offer in accept_encoding.lower().replace(" ", "").split(","):
        coding, _, weight = offer.partition(";q=")
        if coding in _WINDOW_BITS and (not weight or weight.strip("0.")):
            return coding
    return None


def deflate(body: bytes, coding: str) -> bytes:
    return zlib.compress(body, zlib.Z_BEST_SPEED, _WINDOW_BITS[coding])
