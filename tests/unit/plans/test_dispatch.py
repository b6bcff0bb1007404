"""Which kernels serve which problem. Nothing here is compiled."""

import itertools

import pytest

import wavec
from wavec.plans.library import REGISTRIES
from wavec.plans.records.attention.registries import ATTENTION_LARGE, FP8_TYPES
from wavec.plans.registry import BUILT_IN
from wavec.references.mx import FORMATS
from wavec.references.rounding import ROUNDINGS
from wavec.workloads.cases import Case, row_cases

MASKS = [{}, {"causal": 1}, {"causal": 1, "bottom_right": 0}, {"window_left": 5, "window_right": 7}]
BACKWARDS = [
    ({}, ["odo", "dqdkdv", "dq_convert"]),
    ({"atomic32": 0}, ["odo", "dqdkdv"]),
    ({"deterministic": 1}, ["dq", "dqdkdv"]),
    ({"deterministic": 1, "atomic32": 0}, ["dq", "dqdkdv"]),
]


def plan(name, target="gfx950", **defines):
    return Case(name, defines).plan("emulator", target)


def assert_served(target, dtype, **defines):
    ways = [("attention_fwd", {}, ["attention_fwd"])]
    ways += [("attention_bwd", *backward) for backward in BACKWARDS if dtype not in FP8_TYPES[target]]
    for name, options, expected in ways:
        stages = plan(name, target, dtype=dtype, **defines, **options).stages
        stages = [stage for stage in stages if stage.row]
        if name == "attention_bwd" and not next(s for s in stages if s.main).row["atomics"]:
            expected = ["dq", "dqdkdv"]
        if expected[0] == "dq" and (target, dtype) == ("gfx90a", "fp16"):
            expected = ["odo", *expected]
        assert [stage.name for stage in stages] == expected
        assert all(stage.constants["DIM"] >= defines["d"] for stage in stages)


def test_every_attention_key_resolves_to_rows(target):
    """The registries' whole key space: the head dimensions count in tiles of 32."""
    for registry in (each for each in REGISTRIES if each is not ATTENTION_LARGE):  # which may have no row
        if registry.key[0].name in ("dtype", "hdim_q") and not registry.name.startswith("rmsnorm"):
            names = [column.name for column in registry.key]
            sizes = {"hdim_q": range(32, 257, 32), "hdim_v": range(32, 257, 32)}
            # A column in which every row says `any` cannot decide anything.
            decisive = {name for name in names for row in registry.rows(target) if row.values[name] != "any"}
            values = [
                sizes.get(c.name) or c.choices[: None if c.name in decisive else 1] for c in registry.key
            ]
            for key in itertools.product(*values):
                assert registry.find(target, dict(zip(names, key, strict=True))).constants


def test_every_combination_of_attention_options_gets_its_stages(target):
    dims = itertools.cycle([(d, d) for d in range(8, 257, 8)] + [(192, 128), (1, 255), (100, 36)])
    biases = [{}, {"mask": "bool", "alibi": 1, "softcap": 30}]
    for dtype, mask, varlen, rounding, dropout, bias in itertools.product(
        ("bf16", "fp16", *FP8_TYPES[target]), MASKS, (0, 1), ROUNDINGS, (0, 0.1), biases
    ):
        d, dv = next(dims)
        assert_served(
            target, dtype, d=d, dv=dv, varlen=varlen, rounding=rounding, dropout_p=dropout, **mask, **bias
        )


def test_every_rmsnorm_and_gemm_resolves(target):
    for name, dtype, power, step in itertools.product(
        ("fwd", "bwd"), ("bf16", "fp16", "fp32"), range(24), (0, 1)
    ):
        assert any(
            stage.main
            for stage in plan(f"rmsnorm_{name}", target, dtype=dtype, columns=2**power + step).stages
        )
    for a, b, m, shuffled in (
        itertools.product(FORMATS, FORMATS, (1, 65, 2**20), (0, 1)) if target == "gfx950" else ()
    ):
        stages = plan("scaled_gemm", a_format=a, b_format=b, m=m, shuffled_scales=shuffled).stages
        assert any(stage.main for stage in stages)


def test_every_built_in_row_is_reached_by_some_problem(target):
    reached = {
        s.row.location for _, case in row_cases(target) for s in case.plan("emulator", target).stages if s.row
    }
    assert reached == {row.location for registry in REGISTRIES for row in registry.rows(target)}
    assert {path.stem for path in (BUILT_IN / target).iterdir()} <= {registry.name for registry in REGISTRIES}


def test_a_new_length_changes_no_constant():
    def constants(length):
        return [
            stage.constants
            for stage in plan("attention_bwd", s=length, window_left=100, window_right=3).stages
        ]

    assert constants(1) == constants(100) == constants(2**20)


def test_the_workspace_of_each_backward():
    rows = 2 * 256
    sizes = [
        plan("attention_bwd", "gfx942", s=256, h=2, d=64, **options).workspace_bytes
        for options, _ in BACKWARDS
    ]
    assert sizes == [16 * rows + 4 * rows * 64, 16 * rows, 16 * rows, 16 * rows]


@pytest.mark.parametrize(
    ("name", "target", "defines", "reason"),
    [
        ("attention_fwd", "gfx950", {"h": 6, "hkv": 4}, "4 key heads do not divide 6 query heads"),
        ("attention_fwd", "gfx950", {"d": 520}, "head dimension 520 is over 512"),
        ("attention_fwd", "gfx950", {"sk": 2**31}, "would overflow 32 bits"),
        ("attention_bwd", "gfx950", {"b": 2**20, "h": 64}, "grid .* is too large"),
        ("attention_fwd", "gfx942", {"dtype": "fp8"}, "gfx942 multiplies float8_e4m3fnuz"),
        ("attention_fwd", "gfx90a", {"dtype": "fp8"}, "gfx90a multiplies no FP8"),
        ("attention_bwd", "gfx950", {"dtype": "fp8"}, "gradients of FP8 inputs"),
        ("attention_fwd", "gfx950", {"tsqo": 64}, "tsqo is no compiler option, nor one of ts_qo"),
        ("rmsnorm_fwd", "gfx950", {"columns": 2**31}, "would overflow 32 bits"),
        ("scaled_gemm", "gfx942", {"out_dtype": "float64"}, "no kernel writes float64"),
    ],
)
def test_a_refusal_names_its_reason(name, target, defines, reason):
    with pytest.raises(wavec.Unsupported, match=reason):
        plan(name, target, **defines)


def test_a_new_row_needs_no_code(tmp_path, monkeypatch):
    (tmp_path / "gfx942").mkdir()
    (tmp_path / "gfx942" / "odo.csv").write_text("Version;Hdim Q;Hdim V;TS odo\r\n1;64;64;8\r\n")
    before = plan("attention_bwd", "gfx942", d=128).stages[0]
    monkeypatch.setenv("WAVEC_REGISTRIES", str(tmp_path))
    stage = plan("attention_bwd", "gfx942", d=64, s=80, h=1).stages[0]
    assert (stage.constants["BLOCK_Q"], stage.grid) == (8, (10, 1, 1))
    assert plan("attention_bwd", "gfx942", d=128).stages[0] == before
