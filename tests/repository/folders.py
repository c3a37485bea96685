"""Model folders, written from a table of paths and contents."""

from tests import graphs

ECHO = graphs.parse(graphs.ECHO).SerializeToString()


def onnx(text):
    return graphs.parse(text).SerializeToString()


def write(root, files):
    """A path whose content is None is an empty folder."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def triton_model(root, config, model=ECHO, **others):
    return write(root / "m", {"config.pbtxt": config, "1/model.onnx": model} | others)
