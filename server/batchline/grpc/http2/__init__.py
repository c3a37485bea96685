"""Serves the method table on ngh2, which speaks HTTP/2. The gRPC layer above it is here."""
