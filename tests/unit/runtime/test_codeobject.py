import random
import sys

import pytest

import wavec
from tests.unit.runtime.handwritten import ADD, add_arguments, add_program, assembly, program
from wavec.errors import Location
from wavec.runtime.codeobject import CodeObject


def test_a_kernel_is_read_from_its_metadata_and_descriptor(target):
    kernel = add_program(target).binary.kernel
    assert (kernel.name, kernel.target, kernel.block, kernel.kernarg_bytes) == (
        "sample",
        target,
        (64, 1, 1),
        20,
    )
    assert [(each.name, each.offset, each.is_const) for each in kernel.arguments] == [
        ("out", 0, False),
        ("x", 8, True),
        ("n", 16, False),
    ]
    assert kernel.code.endswith(bytes.fromhex("000081bf"))  # s_endpgm
    assert kernel.location(kernel.entry) is None


def test_the_line_table_maps_addresses_to_source():
    body = '.file 1 "/some where/k.py"\n.loc 1 7 3\ns_nop 0\ns_nop 0\n.loc 1 9 0\ns_nop 0'
    kernel = program([], body).binary.kernel
    found = [kernel.location(kernel.entry + offset) for offset in (-4, 0, 4, 8, 4000)]
    seven, nine = Location("/some where/k.py", 7, 3), Location("/some where/k.py", 9, 1)
    assert found == [None, seven, seven, nine, None]


def test_a_loaded_file_has_text_and_stats(tmp_path):
    (tmp_path / "add.co").write_bytes(add_program().hsaco)
    loaded = wavec.load(tmp_path / "add.co")
    assert "global_store_dword v0, v1, s[4:5]" in loaded.asm
    assert (loaded.stats["vgprs"], loaded.stats["instructions"]) == (4, 10)


def test_assembly_loads_as_editors_save_it(tmp_path):
    text = assembly(add_arguments(), ADD)
    (tmp_path / "ADD.S").write_text(text, encoding="utf-8-sig", newline="\r\n")
    loaded = wavec.load(f"{tmp_path}/ADD.S:sample")
    assert (loaded.asm, loaded.hsaco) == (text, add_program().hsaco)


def test_assembly_may_name_target_features(tmp_path):
    (tmp_path / "add.s").write_text(assembly([], target="gfx90a:sramecc+:xnack-"))
    assert wavec.load(tmp_path / "add.s").target == "gfx90a"


def test_bad_assembly_gets_its_line(tmp_path):
    (tmp_path / "bad.s").write_text(assembly([], "v_frobnicate v0"))
    with pytest.raises(wavec.CompileError, match=r"bad\.s:7:1: error: invalid instruction"):
        wavec.load(tmp_path / "bad.s")


def patched(offset, value):
    data = bytearray(add_program().hsaco)
    data[offset] = value
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "not a code object"),
        (lambda: b"__CLANG_OFFLOAD_BUNDLE__", "offload bundle"),
        (lambda: add_program().hsaco[:40], "truncated"),
        (lambda: add_program().hsaco[:-1], "truncated"),
        (lambda: open(sys.executable, "rb").read(64), "not for an AMD GPU"),  # noqa: SIM115
        (lambda: patched(16, 1), "not linked"),
        (lambda: patched(48, 0x41), "not gfx90a, gfx942, gfx950"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, make, message):
    (tmp_path / "k.hsaco").write_bytes(make())
    with pytest.raises(wavec.LaunchError, match=rf"k\.hsaco:1:1: error: .*{message}"):
        wavec.load(tmp_path / "k.hsaco")


def test_a_wrong_kernel_target_or_path_is_refused(tmp_path):
    with pytest.raises(wavec.LaunchError, match="no kernel other; the file has sample"):
        wavec.load(add_program().hsaco, "other")
    with pytest.raises(wavec.LaunchError, match="compiled for gfx942, not gfx950"):
        wavec.load(add_program().hsaco, target="gfx950")
    with pytest.raises(wavec.LaunchError, match="No such file"):
        wavec.load(tmp_path / "none.co")


def test_damage_anywhere_is_a_launch_error_or_harmless():
    generator, size, refused = random.Random(0), len(add_program().hsaco), 0
    for _ in range(400):
        try:
            kernel = CodeObject(patched(generator.randrange(size), generator.randrange(256))).kernel()
            kernel.location(kernel.entry + len(kernel.code))
        except wavec.LaunchError:
            refused += 1
    assert refused > 20
