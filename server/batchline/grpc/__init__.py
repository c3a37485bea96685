"""The Open Inference Protocol over gRPC: a table of methods, and a transport that serves it."""
