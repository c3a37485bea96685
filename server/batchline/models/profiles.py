"""The latest profiles of live requests, until their callers fetch them."""

import secrets
import threading

from batchline_protos.codecs.profiles import encode_profile
from batchline_protos.errors import NotFoundError, TooLargeError, shown
from batchline_protos.messages import Parameters
from batchline_protos.profile import Profile


class ProfileStore:
    """Thread-safe. The bounds hold for all models together, and the oldest goes first."""

    def __init__(self, max_count: int = 64, max_bytes: int = 32 << 20) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._encoded: dict[tuple[str, str], bytes] = {}
        self._lock = threading.Lock()

    def keep(self, model: str, profile: Profile) -> Parameters:
        """The id can't be guessed, since a profile shows the shapes of its caller's request."""
        encoded, profile_id = encode_profile(model, profile), secrets.token_hex(16)
        if len(encoded) > self._max_bytes:
            raise TooLargeError(f"the profile is over {self._max_bytes} bytes; use `batchline profile`")
        with self._lock:
            kept = self._encoded
            kept[model, profile_id] = encoded
            while len(kept) > self._max_count or sum(map(len, kept.values())) > self._max_bytes:
                del kept[next(iter(kept))]
        return {"profile_id": profile_id}

    def find(self, model: str, profile_id: str) -> bytes:
        """As JSON."""
        with self._lock:
            encoded = self._encoded.get((model, profile_id))
        if encoded is None:
            raise NotFoundError(
                f"model {model!r} has no profile {shown(profile_id)}; only the latest are kept"
            )
        return encoded
