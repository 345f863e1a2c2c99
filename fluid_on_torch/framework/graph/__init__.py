"""A Program as a graph of ops and variables, for passes that rewire it."""

from fluid_on_torch.framework.graph.analysis import build_adjacency_list, graph_num, has_circle, topology_sort
from fluid_on_torch.framework.graph.graph import Graph, graph_safe_remove_nodes
from fluid_on_torch.framework.graph.ir import IrGraph, IrNode, IrOpNode, IrVarNode
from fluid_on_torch.framework.graph.node import Node
