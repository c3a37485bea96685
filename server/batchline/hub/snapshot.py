"""One commit of a repository, through huggingface-hub and its cache."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The library reads this as it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from batchline.hub.address import Address
from batchline_protos.errors import SetupError

CARD = "README.md"


class Snapshot:
    """Every method blocks, and raises SetupError. Where the hub can't be reached, the cache answers."""

    def __init__(self, address: Address) -> None:
        self.address = address
        with self._explained(), disable_progress_bars():
            try:
                folder = Path(
                    hub.snapshot_download(
                        address.repository, revision=address.revision, allow_patterns=[CARD, "config.json"]
                    )
                )
            except errors.IncompleteSnapshotError as error:
                # Another program has filled the cache, and had no use for the card.
                folder = Path(error.snapshot_path)
        self._commit = folder.name
        try:
            self.files = [
                file.path for file in hub.get_cached_repo_tree(address.repository, revision=self._commit)
            ]
        except errors.CachedRepoTreeNotFoundError:
            self.files = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]

    def fetch(self, file: str) -> Path:
        with self._explained():
            return Path(hub.hf_hub_download(self.address.repository, file, revision=self._commit)).absolute()

    def base_model(self) -> str | None:
        """The one that its card names, if it names just one."""
        if CARD not in self.files:
            return None
        card = self.fetch(CARD)
        try:
            named = (hub.metadata_load(card) or {}).get("base_model")
        except Exception:  # A card is free text, and its parser has errors of its own.
            return None
        names = named if isinstance(named, list) else [named]
        return names[0] if len(names) == 1 and isinstance(names[0], str) else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The library lets its HTTP client's errors through.
            raise SetupError(f"{self.address}: {_reason(error)}") from None


def _reason(error: BaseException) -> str:
    is_uncached = isinstance(error, errors.LocalEntryNotFoundError)
    cause = error.__cause__ if is_uncached and error.__cause__ else error
    if isinstance(cause, errors.GatedRepoError):
        return "it is gated; accept its terms on its page, then set HF_TOKEN or run `hf auth login`"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return "there is no such repository; if it is private, set HF_TOKEN or run `hf auth login`"
    if isinstance(cause, errors.RevisionNotFoundError):
        return "the repository has no such branch, tag or commit"
    if isinstance(cause, errors.HfHubHTTPError):
        return f"the hub answered with status {cause.response.status_code}, and the cache lacks it"
    if is_uncached and hub.is_offline_mode():
        return "it is not in the cache, and HF_HUB_OFFLINE is set"
    detail = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return f"the hub can't be reached ({detail}), and the cache lacks it" if is_uncached else detail
