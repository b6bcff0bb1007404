"""Hardware facts that the compiler or the emulator takes from a document, each as a few instructions.

A probe runs on the GPU, and on the emulator with its checks off. It finds 32 words of input for each lane in
v8 to v39, which are also its result. v2 is 4 times the lane and v3 16 times, LDS starts with each lane's
first four words, and s[8:11] describes 256 bytes in the middle of more input.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import wavec
import wavec.lang as wl
from wavec.lazy import NDArray, np, numpy_dtype
from wavec.references.tolerances import coarse_mfma_tolerance
from wavec.runtime.launch import Launch
from wavec.selftest.checks import Check, Gpu, Result, compared
from wavec.selftest.microkernels import assembly, bind
from wavec.targets import TARGET_NAMES, WAVE_SIZE, Topology

_WORDS, _MEMORY_ROWS = 32, 32
_SETTLE = "s_waitcnt vmcnt(0) lgkmcnt(0); s_nop 15; s_nop 15"
_ROWS = [(f"v[{8 + n}:{11 + n}]", f"s[4:5] offset:{4 * n}") for n in range(0, _WORDS, 4)]
_START = "; ".join(
    [
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 4), 15",  # keeps denormals, as wavec's kernels do
        *(f"global_load_dwordx4 {registers}, v1, {place}" for registers, place in _ROWS),
        "v_lshrrev_b32 v2, 5, v1; v_lshrrev_b32 v3, 3, v1; s_mov_b32 m0, 0",
        f"s_add_u32 s8, s4, {4 * _WORDS * (WAVE_SIZE + 8)}; s_addc_u32 s9, s5, 0",
        "s_mov_b32 s10, 256; s_mov_b32 s11, 0x20000; s_waitcnt vmcnt(0); ds_write_b128 v3, v[8:11]",
        _SETTLE,
    ]
)
_END = "; ".join(
    [
        f"{_SETTLE}; s_mov_b64 exec, -1",
        *(f"global_store_dwordx4 v1, {registers}, {place}" for registers, place in _ROWS),
    ]
)
_CDNA3_AND_4, _CDNA4 = TARGET_NAMES[1:], TARGET_NAMES[2:]


class Probe(NamedTuple):
    fact: str
    body: str
    targets: tuple[str, ...] = TARGET_NAMES
    inputs: str = "bits"  # or a type's name, after "whole", "normal" or "positive"
    is_observation: bool = False
    tolerance: float | None = None  # then v8 to v11 are compared as float32
    waves: int = 1
    vgprs: int = 80  # of which those from 64 on are AGPRs

    def bind(self, target: str) -> tuple[Launch, NDArray[Any]]:
        text, words = (
            assembly(target, f"{_START}; {self.body}; {_END}", 4 * _WORDS, self.vgprs),
            _inputs(self.inputs),
        )
        return bind(text, self.waves, data=words), words


def _observed(fact: str, body: str, *args: Any, **keywords: Any) -> Probe:
    return Probe(fact, body, *args, **keywords)._replace(is_observation=True)


def _hazard(
    name: str, first: str, then: str, wait_states: tuple[int, int, int], inputs: str = "bits"
) -> Iterator[Probe]:
    """With the wait states that wavec gives it on each target, and with none."""
    for target, count in zip(TARGET_NAMES, wait_states, strict=True):
        yield Probe(
            f"{name}, {count} wait states", f"{first}{'; s_nop 0' * count}; {then}", (target,), inputs
        )
        if count:
            yield _observed(f"{name}, no wait states", f"{first}; {then}", (target,), inputs)


_BUFFER = "v2, s[8:11], 0 offen"
_FROM_LDS = "s_waitcnt vmcnt(0); ds_read_b128 v[8:11], v3"
_OPERANDS = "v[8:11], v[12:13], v[14:15]"
_F16 = "v_mfma_f32_16x16x16f16"
_SCALES = "v_and_b32 v4, 0x03030303, v36; v_or_b32 v4, 0x7c7c7c7c, v4; s_nop 4"
_SCALED = "v_mfma_scale_f32_16x16x128_f8f6f4 v[8:11]"
_WIDE_STORE = "s_mov_b32 s12, 0; s_nop 4; buffer_store_dwordx4 v[8:11], v3, s[8:11], {} offen"
_DENORMALS = "v_mov_b32 v12, 0x00100010; v_mov_b32 v13, v12; v_mov_b32 v14, 0x64006400; v_mov_b32 v15, v14"

PROBES = (
    # Memory
    _observed(
        "a buffer's range check counts the scalar offset",
        "s_mov_b32 s12, 128; s_nop 4; buffer_load_dword v8, v2, s[8:11], s12 offen",
    ),
    Probe("each word out of range reads 0", f"buffer_load_dwordx4 v[8:11], {_BUFFER} offset:64"),
    Probe(
        "each word out of range is not written", "buffer_store_dwordx4 v[8:11], v3, s[8:11], 0 offen offset:4"
    ),
    Probe("a negative offset is out of range", f"v_subrev_u32 v2, 32, v2; buffer_load_dword v8, {_BUFFER}"),
    Probe(
        "the lane's offset and the immediate wrap in 32 bits",
        f"v_subrev_u32 v2, 32, v2; buffer_load_dword v8, {_BUFFER} offset:16",
    ),
    _observed("a data format of 0", f"s_mov_b32 s11, 0; s_nop 4; buffer_load_dword v8, {_BUFFER}"),
    Probe(
        "a load into LDS adds its immediate to both addresses, and writes 0 out of range",
        f"s_mov_b32 m0, 128; s_nop 0; buffer_load_dword {_BUFFER} offset:64 lds; {_FROM_LDS}",
    ),
    *(
        Probe(
            f"a load of {words} words into LDS steps by 16 bytes",
            f"buffer_load_dwordx{words} v3, s[8:11], 0 offen lds; {_FROM_LDS}",
            _CDNA4,
        )
        for words in (3, 4)
    ),
    _observed(
        "an M0 beyond LDS masks a load into it",
        f"s_mov_b32 m0, 0x7fffffff; s_nop 0; buffer_load_dword {_BUFFER} lds; {_FROM_LDS}",
        _CDNA4,
    ),
    *(
        _observed(
            "what a compare-and-swap returns out of range",
            f"buffer_atomic_cmpswap v[8:9], {_BUFFER} offset:128 {returns}",
            targets,
        )
        for returns, targets in (("glc", TARGET_NAMES[:1]), ("sc0", _CDNA3_AND_4))
    ),
    _observed("a d16 load clears the other half", f"buffer_load_short_d16 v8, {_BUFFER}"),
    Probe(
        "a float atomic flushes denormals on gfx90a alone",
        f"v_mov_b32 v8, 5; buffer_store_dword v8, {_BUFFER}; s_waitcnt vmcnt(0); "
        f"buffer_atomic_add_f32 v8, {_BUFFER}",
    ),
    Probe(
        "a wait may be clamped to its counter",
        "ds_read_b32 v8, v2; .rept 20; ds_read_b32 v9, v3; .endr; s_waitcnt lgkmcnt(15); v_mov_b32 v10, v8",
    ),
    Probe(
        "a wave that has ended holds up no barrier",
        "v_readfirstlane_b32 s12, v0; s_cmp_lt_u32 s12, 64; s_cbranch_scc1 1; s_endpgm; s_barrier",
        waves=2,
    ),
    # Lanes
    *(
        Probe(f"the layout of {opcode}", f"v_lshlrev_b32 v4, {shift}, v2; {opcode} {result}, v4", _CDNA4)
        for opcode, result, shift in (
            ("ds_read_b64_tr_b16", "v[8:9]", 1),
            ("ds_read_b64_tr_b8", "v[8:9]", 1),
            ("ds_read_b64_tr_b4", "v[8:9]", 1),
            ("ds_read_b96_tr_b6", "v[8:10]", 2),
        )
    ),
    *(Probe(f"the lanes of v_permlane{n}_swap", f"v_permlane{n}_swap_b32 v8, v9", _CDNA4) for n in (16, 32)),
    # Conversions and arithmetic
    Probe(
        "FP8 is FNUZ on gfx942 and OCP on gfx950",
        "v_cvt_pk_fp8_f32 v8, v12, v13; v_cvt_pk_bf8_f32 v9, v12, v13; s_nop 1; "
        "v_cvt_f32_fp8_sdwa v10, v8 src0_sel:BYTE_1",
        _CDNA3_AND_4,
        "normal float32",
    ),
    _observed("the plain v_cvt_f32_fp8", "v_cvt_f32_fp8 v8, v12", _CDNA3_AND_4, "whole float8_e4m3fn"),
    _observed(
        "a 64-bit shift by the last VGPR",
        "v_lshrrev_b32 v63, 2, v2; v_lshlrev_b64 v[8:9], v63, v[10:11]",
        vgprs=64,
    ),
    _observed("stochastic rounding to FP8", "v_cvt_sr_fp8_f32 v8, v12, v13", _CDNA3_AND_4, "normal float32"),
    _observed(
        "stochastic rounding to FP4",
        "v_cvt_scalef32_sr_pk_fp4_f32 v8, v[12:13], v14, 1.0",
        _CDNA4,
        "normal float32",
    ),
    *(
        Probe(
            f"the accuracy of v_{name}_f32",
            "; ".join(f"v_{name}_f32 v{n}, v{n}" for n in range(8, 12)),
            inputs="positive float32",
            tolerance=2.0**-19 if name in ("sin", "cos") else 2.0**-22,
        )
        for name in ("exp", "log", "rcp", "rsq", "sqrt", "sin", "cos")
    ),
    *(
        _observed(f"the bits of v_{name}_f64", f"v_{name}_f64 v[8:9], v[8:9]", inputs="positive float64")
        for name in ("rcp", "rsq")
    ),
    _observed(
        "the payload of a NaN", "v_or_b32 v8, 0x7f800001, v8; v_add_f32 v8, v8, v9; v_sqrt_f32 v9, -1.0"
    ),
    # Matrix cores
    Probe(
        "an MFMA ignores EXEC",
        f"s_mov_b32 exec_hi, 0; s_nop 4; {_F16} {_OPERANDS}, 0",
        inputs="whole float16",
    ),
    Probe(
        "an MFMA takes A and B from AGPRs",
        "v_accvgpr_write_b32 a0, v12; v_accvgpr_write_b32 a1, v13; s_nop 4; "
        f"{_F16} v[8:11], a[0:1], a[0:1], 0",
        inputs="whole float16",
    ),
    _observed("VGPRs and AGPRs are one file", "v_accvgpr_write_b32 a0, v12; s_nop 4; v_mov_b32 v8, v64"),
    Probe("an MFMA flushes denormals on gfx90a alone", f"{_DENORMALS}; s_nop 4; {_F16} {_OPERANDS}, 0"),
    _observed("the order of an MFMA's sum", f"{_F16} {_OPERANDS}, 0", inputs="normal float16"),
    Probe(
        "the layout of a scaled MFMA's FP8 operands, and its choice of scales",
        f"{_SCALES}; {_SCALED}, v[12:19], v[20:27], 0, v4, v4 op_sel:[1,0,0] op_sel_hi:[0,1,0]",
        _CDNA4,
        "whole float8_e4m3fn",
        tolerance=coarse_mfma_tolerance(128),
    ),
    Probe(
        "the accuracy of an FP8 MFMA's sum",
        "v_mfma_f32_16x16x32_fp8_fp8 " + _OPERANDS + ", 0",
        _CDNA3_AND_4,
        "positive float8_e4m3fn",
        tolerance=coarse_mfma_tolerance(32),
    ),
    Probe(
        "an FP4 MFMA sums exactly",
        f"{_SCALES}; {_SCALED}, v[12:15], v[16:19], 0, v4, v4 op_sel_hi:[0,0,0] cbsz:4 blgp:4",
        _CDNA4,
    ),
    _observed(
        "the layout of a sparse MFMA",
        "v_mov_b32 v4, 0x4e98d84e; .irp n,8,9,10,11; v_mov_b32 v\\n, 0; .endr; s_nop 4; "
        "v_smfmac_f32_16x16x64_f16 v[8:11], v[12:15], v[16:23], v4",
        _CDNA4,
        "whole float16",
    ),
    # Wait states
    *_hazard("a wide store's data is overwritten", _WIDE_STORE.format(0), "v_mov_b32 v11, 0", (1, 2, 2)),
    *_hazard("the same with a scalar offset", _WIDE_STORE.format("s12"), "v_mov_b32 v11, 0", (1, 2, 2)),
    *_hazard("DPP reads a result", "v_not_b32 v8, v8", "v_mov_b32_dpp v9, v8 row_ror:1", (2, 2, 2)),
    *_hazard(
        "v_readlane reads a result",
        "v_not_b32 v8, v8",
        "v_readlane_b32 s12, v8, 3; s_nop 4; v_mov_b32 v9, s12",
        (0, 1, 1),
    ),
    *_hazard(
        "the VALU reads its own mask", "v_cmp_lt_u32 vcc, v8, v9", "v_cndmask_b32 v10, v8, v9, vcc", (0, 2, 2)
    ),
    *_hazard("the VALU reads a transcendental", "v_exp_f32 v8, 2.0", "v_add_f32 v9, v8, v8", (0, 1, 1)),
    *_hazard(
        "the VALU reads a partly written register",
        "v_mov_b32_sdwa v8, v9 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE",
        "v_not_b32 v10, v8",
        (0, 1, 1),
    ),
    *_hazard(
        "a load takes an offset from the VALU",
        "s_mov_b32 s12, 64; s_nop 4; v_readfirstlane_b32 s12, v2",
        "buffer_load_dword v8, v2, s[8:11], s12 offen",
        (5, 5, 5),
    ),
    *_hazard(
        "a load into LDS takes M0",
        "s_mov_b32 m0, 256",
        f"buffer_load_dword {_BUFFER} lds; {_FROM_LDS}",
        (1, 1, 1),
    ),
    *_hazard(
        "an MFMA reads a result", "v_mov_b32 v12, v16", f"{_F16} {_OPERANDS}, 0", (2, 2, 2), "whole float16"
    ),
    *_hazard(
        "the VALU reads an MFMA's result",
        f"{_F16} {_OPERANDS}, 0",
        "v_mov_b32 v16, v11",
        (11, 7, 8),
        "whole float16",
    ),
    *_hazard(
        "another kind of MFMA adds to a result",
        f"v_mov_b32 v4, 1.0; {_F16} {_OPERANDS}, 0",
        "v_mfma_f32_16x16x4f32 v[8:11], v4, v4, v[8:11]",
        (8, 5, 6),
        "whole float16",
    ),
)


def probe_checks(target: str) -> Iterator[Check]:
    for probe in PROBES:
        if target in probe.targets:
            yield Check(f"probe/{probe.fact}", _probe, (probe,), probe.is_observation)
    yield Check("probe/a counter announces coherent stores to other workgroups", _announcing, ())
    if target in _CDNA3_AND_4:
        yield Check("probe/chiplets take workgroups in turn", _chiplets, (), is_observation=True)


def _inputs(kind: str) -> NDArray[Any]:
    generator, size = np.random.default_rng(0), 4 * _WORDS * (WAVE_SIZE + _MEMORY_ROWS)
    spread, _, name = kind.partition(" ")
    dtype = numpy_dtype(name or "uint8")
    count = size // dtype.itemsize
    values: NDArray[Any] = {
        "bits": generator.integers(0, 256, count),
        "whole": generator.integers(1, 5, count) * generator.choice([-1, 1], count),
        "normal": generator.standard_normal(count) * 4,
        "positive": generator.uniform(0.1, 2, count),
    }[spread]
    return values.astype(dtype).view(np.uint32).reshape(-1, _WORDS)


def _probe(gpu: Gpu, probe: Probe) -> Result:
    (launch, found), (twin, emulated) = (probe.bind(gpu.device.target) for _ in range(2))
    with gpu.in_use():
        launch.run()
    # All that the probe changed, so that the emulator can be corrected from the report alone.
    changed = found != emulated
    columns = np.flatnonzero(changed[:WAVE_SIZE].any(0))
    words = {f"v{8 + column}": found[:WAVE_SIZE, column] for column in columns}
    words["memory"] = found[WAVE_SIZE:][changed[WAVE_SIZE:]]
    shown = {"words": {name: " ".join(f"{word:x}" for word in each) for name, each in words.items()}}
    try:
        with gpu.emulated(checks=False):
            twin.run()
    except wavec.KernelFault as fault:  # it gives such code no meaning
        if not probe.is_observation:
            raise
        return {"status": "wrong", "detail": f"the emulator stops: {fault.kind}", **shown}
    if probe.tolerance is not None:
        found, emulated = (each[:WAVE_SIZE, :4].view(np.float32) for each in (found, emulated))
    result = compared({"words": found}, {"words": emulated}, probe.tolerance)
    return result if result.get("identical") else result | shown


@wl.kernel(waves=1)
def _add_up(parts: wl.Tensor, arrived: wl.Tensor, totals: wl.Tensor, groups: wl.i32) -> None:
    """The last of each team of workgroups to arrive sums what all of them wrote."""
    team, member = wl.workgroup(1), wl.workgroup(0)
    wl.store(parts[team].tile(member, 0, (1, 64)), wl.iota((1, 64), 1) * member + team, cache="coherent")
    if wl.atomic_add(arrived.at(team), wl.full((), 1, wl.i32)) == groups - 1:
        everyone = wl.load(parts[team].tile(0, 0, (32, 64)), cache="coherent")
        wl.store(totals.tile(team, 0, (1, 64)), everyone.sum(0))


def _announcing(gpu: Gpu) -> Result:
    teams, members, program = 256, 32, wavec.compile(_add_up, gpu.device.target)
    shapes = {"parts": (teams, members, 64), "arrived": (teams,), "totals": (teams, 64)}
    found, emulated = ({name: np.zeros(shape, np.int32) for name, shape in shapes.items()} for _ in range(2))
    with gpu.emulated():
        program.launch(*emulated.values(), members, grid=(members, teams))
    with gpu.in_use():
        program.launch(*found.values(), members, grid=(members, teams))
    return compared(found, emulated, None)


def _chiplets(gpu: Gpu) -> Result:
    code = "s_getreg_b32 s6, hwreg(HW_REG_XCC_ID, 0, 4); v_lshlrev_b32 v1, 2, s2; v_mov_b32 v2, s6"
    found = np.zeros(2 * gpu.device.compute_units, np.uint32)
    text = assembly(gpu.device.target, f"{code}; global_store_dword v1, v2, s[4:5]")
    launch = bind(text, workgroups=len(found), data=found)
    with gpu.in_use():
        launch.run()
    count = Topology.of(gpu.device.target, gpu.device.compute_units).chiplets
    in_turn = len(set(found[:count])) == count and (found[count:] == found[:-count]).all()
    order = " ".join(map(str, found[: 4 * count]))
    return {
        "status": "passed" if in_turn else "wrong",
        "detail": f"{count} assumed; the first ran on {order}",
    }
