"""Recognises amdinfer's clients, which say only what library they are built on."""

from collections.abc import Mapping
from typing import Any

HTTP_AGENT = b"DrogonClient"
_GRPC_AGENT = "grpc-c++/1.51.1 "


def is_grpc_caller(metadata: Mapping[str, str], message: Any) -> bool:
    """Other programs have the same agent, so the request must look like amdinfer's too."""
    return metadata.get("user-agent", "").startswith(_GRPC_AGENT) and not (
        message.raw_input_contents or message.outputs
    )
