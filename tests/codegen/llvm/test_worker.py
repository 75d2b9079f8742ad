import marshal
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tiledsl.codegen.llvm import worker
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.errors import CompilerError

X86 = SimpleNamespace(triple="x86_64-unknown-linux-gnu", cpu="haswell", features="")
HOPPER = SimpleNamespace(triple="nvptx64-nvidia-cuda", cpu="sm_90a", features="+ptx80")


def returning(number):
    return f"""
    define i32 @f() {{
      %slot = alloca i32
      store i32 {number}, ptr %slot
      %value = load i32, ptr %slot
      ret i32 %value
    }}"""


def test_gives_assembly_and_an_object():
    compiled = compile_module(returning(1234), X86, binary=True)
    assert "$1234, %eax" in compiled.asm
    assert compiled.binary.startswith(b"\x7fELF")


def test_quick_passes_keep_variables_in_registers():
    asm = compile_module(returning(1234) + returning(5).replace("@f", "@g"), HOPPER, quick=True).asm
    assert "1234" in asm
    assert ".local" not in asm


def test_text_larger_than_a_pipe_goes_through():
    text = f'@table = constant [300000 x i8] c"{"a" * 300000}"'
    assert b"a" * 300000 in compile_module(text, X86, binary=True).binary


def test_invalid_text_is_an_error():
    with pytest.raises(CompilerError, match="nonsense"):
        compile_module("nonsense", X86)


def test_an_abort_is_an_error_and_the_next_job_works():
    text = """
    define float @f(float %x) {
      %y = call float @llvm.sin.f32(float %x)
      ret float %y
    }"""
    with pytest.raises(CompilerError, match="LLVM ERROR"):
        compile_module(text, HOPPER)
    assert "$7, %eax" in compile_module(returning(7), X86).asm


def test_a_job_whose_worker_is_killed_is_tried_once_more(monkeypatch):
    doomed = []

    def load(replies):
        if doomed:
            (process := worker._worker._process.popen).send_signal(doomed.pop())
            process.wait()
            replies.read()
        return marshal.load(replies)

    monkeypatch.setattr(worker, "marshal", SimpleNamespace(load=load, dumps=marshal.dumps))
    doomed += [signal.SIGKILL]
    assert "$7, %eax" in compile_module(returning(7), X86).asm
    doomed += [signal.SIGKILL, signal.SIGTERM]
    with pytest.raises(CompilerError, match="ended with status -9"):
        compile_module(returning(8), X86)
    assert "$9, %eax" in compile_module(returning(9), X86).asm


def test_threads_get_their_own_replies():
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: f"${n}," in compile_module(returning(n), X86).asm, range(1, 25))
        assert all(found)


def test_parent_and_child_compile_after_a_fork():
    compile_module(returning(1), X86)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os._exit(0 if "$2," in compile_module(returning(2), X86).asm else 1)
        finally:
            os._exit(1)
    assert "$3," in compile_module(returning(3), X86).asm
    assert os.waitpid(child, 0)[1] == 0
    assert "$4," in compile_module(returning(4), X86).asm


def test_the_users_script_runs_only_once(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from types import SimpleNamespace as namespace\n"
        "from tiledsl.codegen.llvm.worker import compile_module\n"
        "print('ran')\n"
        f"compile_module('', {X86!r})\n"
    )
    done = subprocess.run([sys.executable, "-Werror", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ran\n", "")


def test_the_process_is_replaced_after_many_jobs(monkeypatch):
    monkeypatch.setattr(worker, "MOST_JOBS", 2)
    worker._worker.stop()
    processes = []
    for number in range(3):
        assert str(number + 700) in compile_module(returning(number + 700), X86).asm
        processes.append(worker._worker._process.popen)
    assert processes[0] is processes[1] is not processes[2]
    assert processes[0].returncode is not None
