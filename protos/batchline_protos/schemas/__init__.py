"""Protobuf messages, in a private pool: every client library claims the same names in the default one.

After editing a .proto file, rebuild the descriptors in this folder:

    uv run python -m grpc_tools.protoc -I. -odescriptors.binpb model_config.proto inference.proto xmodel.proto
"""

from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

POOL = descriptor_pool.DescriptorPool()

for _file in descriptor_pb2.FileDescriptorSet.FromString(
    files(__name__).joinpath("descriptors.binpb").read_bytes()
).file:
    POOL.Add(_file)


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))
