"""Cuts the arrays of numbers out of a large JSON request, so that only their own parser passes over them.

The cuts are guesses. They are right if the outline then has a gap as each input's data, and each array parses
alone. Whoever uses them checks both.
"""

GAP = b'"\\u0000gap"'

_KEY = b'"data":'
_MAX_ARRAYS = 256


def cut_arrays(text: bytes) -> tuple[bytes, list[bytes]] | None:
    """Returns the outline and the arrays, or None where some data is plainly not numbers."""
    outline: list[bytes] = []
    arrays: list[bytes] = []
    end = 0
    while (key := text.find(_KEY, end)) >= 0:
        start = key + len(_KEY)
        outline.append(text[end:start])
        # Numbers end before the next key, or else before their tensor does.
        brace = text.find(b"}", start)
        quote = text.find(b'"', start, brace)
        end = text.rfind(b"]", start, brace if quote < 0 else quote) + 1
        if not end or len(arrays) == _MAX_ARRAYS:
            return None
        arrays.append(text[start + text.startswith(b" ", start) : end])
    return GAP.join([*outline, text[end:]]), arrays
