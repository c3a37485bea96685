"""What an xmodel's compiler gave to the DPU, and what it left to the CPU."""

from batchline_protos.placement import Placement
from batchline_workers.xmodel.graph import Graph


def compiled_placement(graph: Graph) -> Placement:
    on_dpu = sum(len(subgraph.ops) for subgraph in graph.dpu_subgraphs)
    return Placement("dpu", offload=on_dpu / len(graph.ops), nodes=len(graph.ops))
