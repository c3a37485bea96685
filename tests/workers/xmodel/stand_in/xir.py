"""Stands in for AMD's `xir` module, aborting where that does."""

import os
import sys
from pathlib import Path

from batchline_protos.errors import SetupError
from batchline_workers.xmodel.reader import read_xmodel


def abort(message):
    print(f"F0000 00:00:00.000000 1 stand_in.cpp:1] {message}", file=sys.stderr, flush=True)
    os.abort()


class Subgraph:
    def __init__(self, graph, stored=None):
        self.graph, self.stored = graph, stored

    def toposort_child_subgraph(self):
        return [Subgraph(self.graph, child) for child in self.graph.subgraphs]

    def has_attr(self, name):
        return name in self.stored.attributes

    def get_attr(self, name):
        return self.stored.attributes[name] if self.has_attr(name) else abort(f"no attribute {name}")


class Graph:
    @staticmethod
    def deserialize(path):
        graph = Graph()
        try:
            graph.stored = read_xmodel(Path(path))
        except SetupError:
            abort("failed to read pb file")
        return graph

    def get_root_subgraph(self):
        return Subgraph(self.stored)
