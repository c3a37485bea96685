"""Tells the user that the server is ready, with a command that calls it."""

import logging
import shlex
from urllib.parse import quote

from batchline.models.descriptions import sample_request
from batchline.models.registry import Registry

log = logging.getLogger("batchline")

_MAX_PRINTED_BYTES = 600


def announce(registry: Registry, url: str, *, needs_key: bool) -> None:
    curl = 'curl -H "Authorization: Bearer $BATCHLINE_API_KEY"' if needs_key else "curl"
    # An address that means "all of them" can be listened on, but not called.
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    model = next(iter(registry.served()), None)
    if model is None:
        log.info("ready; try: %s -X POST %s", curl, shlex.quote(f"{url}/v2/repository/index"))
        return
    model_url = f"{url}/v2/models/{quote(model.name)}"
    body = sample_request(model)
    infer, sample = shlex.quote(f"{model_url}/infer"), shlex.quote(f"{model_url}/sample")
    if model.front and model.front.task and model.front.task.takes == "text":
        text = (
            '{"text": "a query", "text_pair": "a passage"}' if model.front.task.gives == "score" else "Hello"
        )
        command = f"{curl} {shlex.quote(f'{url}/predictions/{quote(model.name)}')} -d {shlex.quote(text)}"
    elif body is None:
        command = f"{curl} {shlex.quote(model_url)}"
    elif len(body) <= _MAX_PRINTED_BYTES:
        command = f"{curl} {infer} -d {shlex.quote(body.decode())}"
    else:
        command = f"{curl} -s {sample} | {curl} {infer} --data-binary @-"
    log.info("ready; try: %s", command)
