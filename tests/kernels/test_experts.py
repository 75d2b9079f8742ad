import pytest
from tiledsl.kernels import reference

from tiledsl import kernels


@pytest.mark.gpu
def test_the_layer_never_waits_for_the_host_so_a_graph_can_replay_it_on_other_routes():
    torch = pytest.importorskip("torch")
    shapes = (100, 64), (100, 4), (4, 96, 64), (4, 96, 64), (4, 64, 96)
    x, logits, *weights = (torch.randn(shape, device="cuda") / 4 for shape in shapes)
    arguments, graph = (x.half(), logits, *(w.half() for w in weights)), torch.cuda.CUDAGraph()
    kernels.mixture_of_experts(*arguments)
    with torch.cuda.graph(graph):
        y = kernels.mixture_of_experts(*arguments)
    logits.neg_()
    graph.replay()
    expected = reference.mixture_of_experts(*(each.double().cpu().numpy() for each in arguments))
    assert abs(y.double().cpu().numpy() - expected).max() < 5e-3 * abs(expected).max()
