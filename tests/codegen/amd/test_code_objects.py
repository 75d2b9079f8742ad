"""What LLVM says of each code object, since no AMD card runs them here."""

import io
import shutil

import msgpack
import pytest
from elftools.elf.elffile import ELFFile
from gpu_plans import blank

from tiledsl import DeviceError, kernels
from tiledsl.codegen.amd import linker
from tiledsl.codegen.gpu.launch import Launch

HEADLINE = {
    "matmul": ((blank(4096, 4096), blank(4096, 4096)), {}),
    "attention": ((blank(2, 16, 4096, 128),) * 3, {"causal": True}),
    "softmax": ((blank(4096, 4096),), {}),
}
CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
ALWAYS = {("matmul", "gfx942"), ("matmul", "gfx1201"), ("attention", "gfx942")}
SMALL = blank(4, 8, dtype="f")


@pytest.fixture
def lld():
    if not any(shutil.which(f"ld.lld-{version}") for version in range(15, 25)):
        pytest.skip("there is no ld.lld of version 15 or later")


def described(image):
    """The metadata of each kernel, and the symbols that the object lacks."""
    elf = ELFFile(io.BytesIO(image))
    (note,) = elf.get_section_by_name(".note").iter_notes()
    symbols = elf.get_section_by_name(".symtab").iter_symbols()
    undefined = [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"]
    return msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"], undefined


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        pytest.param(name, chip, marks=[] if is_quick else [pytest.mark.sweep])
        for name in HEADLINE
        for chip in CHIPS
        for is_quick in [name == "softmax" or (name, chip) in ALWAYS]
    ],
)
def test_a_headline_kernel_fits_its_chip_and_its_launcher(name, chip):
    special, _, plan = getattr(kernels, name)._planned(chip, *HEADLINE[name])
    code, target = special.compile(plan), special.target
    (kernel,), undefined = described(code.binary)
    (launch,) = map(Launch.from_json, code.launches)
    assert not undefined
    assert kernel[".name"] == launch.symbol
    assert (kernel[".vgpr_spill_count"], kernel[".sgpr_spill_count"]) == (0, 0)
    assert kernel[".private_segment_fixed_size"] == 0
    assert kernel[".group_segment_fixed_size"] == launch.shared_bytes <= target.shared_memory
    assert kernel[".wavefront_size"] == target.warp_size
    assert kernel[".max_flat_workgroup_size"] == launch.threads
    # The launcher packs each word, and then the number of blocks.
    arguments = [(each[".offset"], each[".size"]) for each in kernel[".args"]]
    assert arguments == [(8 * place, 8) for place in range(launch.words + 1)]


def test_assembly_needs_no_linker_and_the_binary_says_what_to_install(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *args, **kwargs: None)
    made = kernels.softmax.compile("gfx942", SMALL)
    assert "s_endpgm" in made.asm
    with pytest.raises(DeviceError, match=r"needs the linker ld\.lld: install lld 15 or later"):
        _ = made.binary


def test_the_binary_is_a_shared_object_for_hip(lld):
    image = kernels.softmax.compile("gfx942", SMALL).binary
    header = ELFFile(io.BytesIO(image)).header
    assert (header["e_type"], header["e_machine"]) == ("ET_DYN", "EM_AMDGPU")
    assert len(described(image)[0]) == 1


def test_a_failure_of_the_linker_is_passed_on(lld):
    with pytest.raises(DeviceError, match=r"ld\.lld.* failed: .*kernel\.o"):
        linker.link(b"\x7fELF, but no more of one")
