"""What an `hf://` address names."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from batchline_protos.errors import SetupError

# `Path` has collapsed the two slashes.
_SCHEME = "hf:/"
_PAGE = re.compile(r"https?:/(?:huggingface|hf)\.co/([^/]+/[^/?#]+)")
_ADDRESS = re.compile(r"([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.+))?")


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.repository}" + (f"@{self.revision}" if self.revision else "")


def local_path(path: Path) -> Path:
    """The path itself, or for an `hf://` address, a model folder of its downloaded files. Blocks."""
    text = path.as_posix()
    if page := _PAGE.match(text):
        raise SetupError(f"a model on the hub is written hf://{page[1]}, and not as its page's URL")
    if not text.startswith(_SCHEME):
        return path
    match = _ADDRESS.fullmatch(rest := text.removeprefix(_SCHEME))
    if match is None:
        raise SetupError(f"hf://{rest}: expected hf://OWNER/NAME, then perhaps @REVISION and /FILE.onnx")

    from batchline.hub.folder import model_folder

    return model_folder(Address(match[1], match[2] and unquote(match[2]), match[3]))
