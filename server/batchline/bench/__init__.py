"""A load generator for any Open Inference Protocol v2 server. It reaches ours only as any caller would."""
