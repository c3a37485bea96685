"""A bound on this process's memory, under which a huge allocation fails."""

import resource
from contextlib import contextmanager

import psutil


@contextmanager
def capped_growth(spare_bytes=2 << 30):
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + spare_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
