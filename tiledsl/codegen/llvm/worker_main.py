"""The program of the process that runs LLVM. It imports llvmlite and nothing of tiledsl.

Its argument is the folder that holds llvmlite. It answers each marshalled job on its standard input
with one reply on its standard output, and ends when that input does.
"""

import marshal
import os
import sys
from typing import Any


def _optimize(llvm: Any, module: Any, machine: Any, quick: bool) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=1 if quick else 3)
    options.loop_unrolling = options.loop_interleaving = not quick
    options.loop_vectorization = options.slp_vectorization = not quick
    builder = llvm.create_pass_builder(machine, options)
    if not quick:
        builder.getModulePassManager().run(module, builder)
        return
    # llvmlite offers early CSE and LICM only within a pipeline, and this is the shortest.
    for function in module.functions:
        if not function.is_declaration:
            builder.getFunctionPassManager().run(function, builder)


def _compile(llvm: Any, job: dict[str, Any]) -> tuple[str, bytes]:
    machine = llvm.Target.from_triple(job["triple"]).create_target_machine(
        cpu=job["cpu"], features=job["features"], opt=3, reloc=job["reloc"], codemodel="default"
    )
    context = llvm.create_context()
    module = llvm.parse_assembly(job["text"], context)
    for text in job["linked"]:
        part = llvm.parse_assembly(text, context)
        names = [function.name for function in part.functions if not function.is_declaration]
        module.link_in(part)
        for name in names:
            module.get_function(name).linkage = "internal"
    module.triple, module.data_layout = job["triple"], str(machine.target_data)
    module.verify()
    _optimize(llvm, module, machine, job["quick"])
    # Code generation changes the module that it reads.
    binary = machine.emit_object(module.clone() if job["asm"] else module) if job["binary"] else b""
    return machine.emit_assembly(module) if job["asm"] else "", binary


def main() -> None:
    # What LLVM prints must not land among the replies.
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    sys.path.append(sys.argv[1])
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    # It is quadratic in the size of a block, and the GPU lowering emits vector accesses itself.
    llvm.set_option("tiledsl", "--disable-nvptx-load-store-vectorizer")
    jobs = open(0, "rb", closefd=False)  # noqa: SIM115
    while jobs.peek(1):
        job = marshal.load(jobs)
        reply: tuple[str, bytes] | str
        try:
            reply = _compile(llvm, job)
        except RuntimeError as error:
            reply = str(error)
        marshal.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
