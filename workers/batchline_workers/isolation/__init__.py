"""Runs any worker in a child process, so that an abort or a hang costs one request and never the server."""

from batchline_workers.isolation.child import ChildDiedError
from batchline_workers.isolation.worker import IsolatedWorker

__all__ = ["ChildDiedError", "IsolatedWorker"]
