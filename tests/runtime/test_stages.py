import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import FP8, WGMMA, In, InOut, Out, check, f8e4m3, f16, f32, i32
from tiledsl.codegen.cpu.backend import CpuBackend
from tiledsl.errors import DeviceError, KernelError, KernelWarning, TargetError
from tiledsl.runtime import processors
from tiledsl.runtime.kernel import kernel_of
from tiledsl.runtime.memo import Memo

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

K, M, N = tile.dims("K M N")

SCRIPT = """
import sys
import numpy as np
import tiledsl as tile
from helpers import shift as alias

(N,) = tile.dims("N")

@tile.kernel
def shifted(x: tile.In[tile.f32, N], y: tile.Out[tile.f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = alias(x[n])

print(shifted(np.ones(100, np.float32)).sum())
slow = {"tiledsl.check", "z3", "lark", "torch", "hypothesis", "rich", "typer"}
print(*sorted(slow & set(sys.modules)))
"""


def in_children(work, count):
    """The exit codes of forked processes that all run `work`, which tells whether it succeeded."""
    fork = multiprocessing.get_context("fork")
    children = [
        fork.Process(target=lambda: sys.exit(not work()), daemon=True) for _ in range(count)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join(200)
    return [child.exitcode for child in children]


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(processors, "_executors", Memo(None))


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: (calls.append(args), original(*args))[1])
    return calls


def matmul(a: In[f16, M, K], b: In[f16, K, N], c: Out[f16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


SQUARE = np.broadcast_to(np.ones(4096, np.float16), (4096, 4096))


def test_after_a_restart_a_call_needs_no_solver_but_an_edited_helper_counts(tmp_path):
    def run(number):
        (tmp_path / "helpers.py").write_text(f"def shift(x):\n    return x + {number}\n")
        command = [sys.executable, "-B", tmp_path / "script.py"]
        return subprocess.check_output(command, text=True, timeout=300).splitlines()

    (tmp_path / "script.py").write_text(SCRIPT)
    assert run(1)[0] == "200.0"
    assert run(1) == ["200.0", ""]
    assert run(2)[0] == "300.0"


def test_processes_share_a_folder_and_rebuild_what_is_damaged(empty_caches, tmp_path):
    def work():
        x = np.ones(100, np.float32)
        return kernel_of(accepted.add.definition)(x, x).sum() == 200

    assert in_children(work, 8) == [0] * 8
    sizes = {entry: entry.stat().st_size for entry in (tmp_path / "cache").iterdir()}
    assert {".proofs", ".code"} <= {entry.suffix for entry in sizes}
    for entry, size in sizes.items():
        os.truncate(entry, size // 2)
    assert in_children(work, 1) == [0]
    assert {entry: entry.stat().st_size for entry in sizes} == sizes


def test_a_cache_that_cannot_be_written_changes_nothing(empty_caches, tmp_path):
    (tmp_path / "cache").write_text("a file stands in its place")
    x = np.ones(3, np.float32)
    assert kernel_of(accepted.add.definition)(x, x).tolist() == [2] * 3


def test_an_edited_table_gives_the_new_result(tmp_path):
    @tile.kernel
    def cores(y: Out[i32, ()]):
        for _ in tile.grid(1):
            y[()] = tile.target.cores

    for count in (3, 5):
        (table := tmp_path / "mine.yaml").write_text(f"name: mine\nextends: cpu\ncores: {count}\n")
        assert cores.on(table)() == count


@pytest.mark.parametrize("kernel", [accepted.add, accepted.softmax], ids=["add", "softmax"])
def test_many_lengths_need_one_proof_and_a_handful_of_compilations(
    kernel, empty_caches, monkeypatch
):
    proofs = counting(monkeypatch, check, "prove")
    compilations = counting(monkeypatch, CpuBackend, "compile")
    fresh = kernel_of(kernel.definition)
    for length in range(1, 501):
        x = np.ones((2, length), np.float32)
        y, expected = (fresh(x, x), 2) if kernel is accepted.add else (fresh(x), 1 / length)
        assert np.allclose(y, expected)
    assert len(proofs) == 1
    assert 1 <= len(compilations) <= 8


def test_threads_get_right_results_and_compile_once(empty_caches, monkeypatch):
    compilations = counting(monkeypatch, CpuBackend, "compile")
    add, barrier = kernel_of(accepted.add.definition), threading.Barrier(8)

    def work(number):
        x = np.full(200_000, number, np.float32)
        barrier.wait()
        return all((add(x, x) == 2 * number).all() for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert len(compilations) == 1


def test_a_forked_child_calls_old_kernels_and_compiles_new_ones(empty_caches):
    x = np.ones(2_000_000, np.float32)
    accepted.add(x, x)
    total = kernel_of(accepted.total.definition)
    assert in_children(lambda: accepted.add(x, x).min() == 2 and total(x) == 2e6, 1) == [0]


def test_ctrl_c_returns_control_from_a_long_kernel():
    @tile.kernel
    def spin(y: InOut[f32, ()], programs: int):
        for i in tile.grid(programs):
            x = tile.full((), i, f32)
            for _ in range(10_000):
                x = tile.sin(x)
            tile.atomic_add(y, (), x)

    def work():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            spin(y, 2**40)
        y[()] = 0
        spin(y, 2)
        return 0 < y < 1

    spin(y := np.zeros((), np.float32), 2)
    assert in_children(work, 1) == [0]


def test_a_possible_race_warns_once():
    @tile.kernel
    def scatter(places: In[i32, M], y: InOut[f32, N]):
        for m in tile.grid(tile.blocks(M)):
            y[places[m]] = tile.ones((m,), f32)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in (2, 2, 3):
            scatter.schedule(m=size)(np.arange(size, dtype=np.int32), np.zeros(4, np.float32))
    assert [(w.category, w.filename) for w in caught] == [(KernelWarning, __file__)]
    assert "Unique" in str(caught[0].message)


def test_a_refusal_shows_todays_line_not_the_cached_one():
    source = (
        "@tile.kernel\ndef past(y: InOut[f32, 4]):\n    for i in tile.grid(5):\n        y[i] = 1"
    )
    for padding in (0, 2):
        with pytest.raises(KernelError) as caught:
            tile.from_source("\n" * padding + source)(np.zeros(4, np.float32))
        assert [(d.code, d.position.line) for d in caught.value.diagnostics] == [
            ("bounds", 4 + padding)
        ]


def test_a_kernel_without_a_source_file_works_or_says_why():
    source = "@tile.kernel\ndef one(y: tile.Out[tile.f32, ()]):\n  for _ in tile.grid(1): y[()] = 1"
    assert tile.from_source(source)() == 1
    with pytest.raises(KernelError, match="from_source"):
        exec(source + "\none()", {"tile": tile})


def test_compiling_needs_no_gpu():
    code = tile.kernel(requires=[WGMMA])(matmul).compile("Hopper", SQUARE.copy(), SQUARE.copy())
    assert "dot" in code.ir
    assert "ptx_kernel" in code.llvm
    assert "wgmma.mma_async" in code.asm
    assert code.binary


def test_code_for_another_cpu_compiles_but_is_not_run():
    x = np.ones(4, np.float32)
    other = next(
        target
        for target in tile.capability.shipped_targets()
        if target.backend == "cpu"
        and target.llvm.architecture in {"x86_64", "aarch64"}
        and target.llvm.architecture != processors.host_target().llvm.architecture
    )
    assert accepted.add.compile(other, x, x).binary.startswith(b"\x7fELF")
    with pytest.raises(DeviceError, match=f"cannot run code for {other}"):
        accepted.add.on(other)(x, x)


def test_only_a_gpu_can_be_simulated():
    for target in ("cpu", "numpy"):
        with pytest.raises(TargetError, match="only a GPU can be simulated"):
            accepted.add.on(target, simulate=True)


def test_a_schedule_that_overflows_shared_memory_says_what_would_fit(tmp_path):
    table, a = tmp_path / "small.yaml", SQUARE.copy()
    table.write_text("name: small\nextends: sm_90\nshared_memory: 101376\n")
    pinned = tile.kernel(matmul).schedule(m=128, n=128, k=64, stages=4)
    with pytest.raises(KernelError, match=r"(?s)error\[resource\].*101376.*stages=3 would fit"):
        pinned.compile(table, a, a)
    assert not pinned.check(table).ok
    assert pinned.schedule(stages=3).compile(table, a, a).asm


def test_missing_fp8_lists_the_targets_that_have_it_but_widening_works():
    def widen(x: In[f8e4m3, N], y: Out[f32, N], z: Out[f8e4m3, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = x[n].astype(f32)
            z[n] = x[n].astype(f32) * 2

    x = np.array([0.5, -3], f8e4m3.numpy)
    with pytest.raises(KernelError, match=r"(?s)error\[capability\].*sm_89.*sm_90"):
        tile.kernel(requires=[FP8])(widen).compile("sm_86", x)
    assert tile.kernel(widen).compile("sm_86", x).asm
    y, z = tile.kernel(widen).on("sm_86", simulate=True)(x)
    assert (y.tolist(), z.tolist()) == ([0.5, -3], [1, -6])


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_huge_tiles_are_refused_before_llvm_sees_them(target):
    @tile.kernel
    def huge(x: In[f32, M, N], y: Out[f32, M, N]):
        for m, n in tile.grid(tile.blocks(M, size=2**20), tile.blocks(N, size=2**20)):
            y[m, n] = x[m, n] - tile.max(x[m, n])

    with pytest.raises(KernelError, match=r"error\[resource\]"):
        huge.compile(target, np.broadcast_to(np.float32(1), (2**20, 2**20)))


def test_a_pin_that_names_nothing_is_refused():
    x = np.ones(4, np.float32)
    with pytest.raises(KernelError, match="`m` is not a choice"):
        accepted.add.schedule(m=8)(x, x)


@pytest.mark.parametrize("size", [-4, 2**48, 2**64, 4.0, True, "8", np.ones(2, np.int64)])
def test_a_pin_that_no_block_could_have_is_refused_at_once(size):
    with pytest.raises(tile.ArgumentError, match="the pin `i`"):
        accepted.add.schedule(i=size)


def test_the_largest_pin_gives_right_values():
    x = np.ones(4, np.float32)
    assert accepted.add.schedule(i=np.int64(2**48 - 1))(x, x, 0 * x).tolist() == [2] * 4


@pytest.mark.parametrize("target", ["", np.ones(4)])
def test_only_none_stands_for_no_target(target):
    with pytest.raises(TargetError):
        accepted.add.check(target)


def test_a_kernel_is_copied_and_pickled_like_a_function():
    for kernel in (accepted.add, accepted.add.on("sm_90").schedule(i=64)):
        assert copy.deepcopy([kernel])[0] is pickle.loads(pickle.dumps(kernel)) is kernel


def test_derived_kernels_combine_in_any_order():
    one = accepted.add.on("sm_90", simulate=True).schedule(i=64)
    assert one is accepted.add.schedule(i=32).schedule(i=64).on("h100", simulate=True)
    assert repr(one) == "<kernel add on simulated sm_90 i=64>"
    assert (one.__name__, one.__doc__) == ("add", "Takes arrays of any rank.")
