"""A call needs its arguments, its outputs and the workspace that `explain` states. No more."""

import pytest
from gpu_plans import blank

from tiledsl import kernels

SIZE, DEPTH, PARTS = 256, 8192, 4
split = kernels.matmul.schedule(splits=PARTS)


def test_a_split_sum_states_an_f32_output_for_each_part():
    a, b = blank(SIZE, DEPTH), blank(DEPTH, SIZE)
    explanation = split.explain("sm_90", a, b)
    assert explanation.workspace == PARTS * SIZE * SIZE * 4
    assert "workspace     1 MiB" in str(explanation)
    assert kernels.matmul.schedule(splits=1).explain("sm_90", a, b).workspace == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (split, [(SIZE, DEPTH), (DEPTH, SIZE)]),
        (kernels.matmul, [(1024, 1001), (1001, 1024)]),
        (kernels.attention, [(1, 2, 2048, 64)] * 3),
        (kernels.softmax, [(512, 1024)]),
    ],
)
def test_the_device_gives_only_the_output_and_the_workspace(kernel, shapes):
    torch = pytest.importorskip("torch")
    from tiledsl.runtime.cuda import driver

    arrays = [torch.randn(shape, device="cuda").bfloat16() for shape in shapes]
    asked, call = [], driver.call
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "call", lambda name, *args: asked.append(name) or call(name, *args))
        for _ in range(3):
            before = torch.cuda.memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            size = kernel(*arrays).nbytes
            used = torch.cuda.max_memory_allocated() - before
            assert used == size + kernel.explain("sm_90", *arrays).workspace
    assert not [name for name in asked if "Alloc" in name]
