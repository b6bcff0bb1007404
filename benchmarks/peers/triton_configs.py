"""The configurations of each Triton kernel that the benchmark tries."""

from typing import NamedTuple


class Config(NamedTuple):
    tile: tuple[int, ...]  # leading entries of (BM, BN, BK)
    num_warps: int
    num_stages: int = 1
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 1
    llvm_fn_attrs: str = ""


C, NO_AGPR = Config, "amdgpu-agpr-alloc=0"

# Entry 0 is the default: no spills, then fewest non-MFMA loop instructions per FLOP.
# fmt: off
_EVERYWHERE = {
    "attn_bwd_odo": [C((64,), 4), C((32,), 4)],
    "rmsnorm_fwd": [C((), 4), C((), 8), C((), 16)],
    "rmsnorm_bwd": [C((32,), 4), C((32,), 8), C((32,), 8, 2), C((32,), 16, 2), C((128,), 16, 2)],
    "column_sums": [C((128, 32), 4), C((256, 32), 8)],
}
_SMALL_LDS = _EVERYWHERE | {
    "attn_fwd": [C((256, 64), 8, 2, 2, 32), C((256, 64), 4, 2, 1, 32, 2), C((256, 64), 8, 2, 2, 16),
                 C((128, 64), 4, 1, 2, 16), C((128, 32), 4, 2, 2, 32), C((256, 64), 4, 2, 1, 32),
                 C((128, 64), 4, 1, 2, 32)],
    "attn_bwd_dkdv": [C((32, 128), 4, 1, 1, 16, 2), C((32, 128), 4, 1, 1, 32, 2),
                      C((32, 128), 4, 2, 1, 32, 2), C((32, 128), 8, 2, 2, 16, 2),
                      C((32, 128), 4, 2, 2, 32, 2)],
    "attn_bwd_dq": [C((128, 32), 4, 1, 2, 32, 2), C((128, 64), 4, 1, 1, 32),
                    C((256, 32), 8, 1, 2, 32, 2), C((128, 64), 4, 2, 1, 32, 2),
                    C((128, 32), 4, 2, 2, 32, 2)],
}
CONFIGS: dict[str, dict[str, list[Config]]] = {
    "gfx90a": _SMALL_LDS,
    "gfx942": _SMALL_LDS,
    "gfx950": _EVERYWHERE | {
        "attn_fwd": [C((256, 64), 8, 1, 2, 32), C((256, 64), 8, 2, 2, 32), C((256, 64), 4, 2, 1, 32),
                     C((256, 64), 8, 4, 2, 32, 1, NO_AGPR), C((128, 64), 4, 2, 2, 32, 1, NO_AGPR),
                     C((128, 64), 4, 1, 2, 32)],
        "attn_bwd_dkdv": [C((64, 128), 4, 1, 1, 16), C((32, 128), 4, 2, 1, 16), C((32, 128), 4, 1, 1, 32),
                          C((32, 128), 8, 2, 2, 16), C((32, 128), 4, 2, 2, 32), C((64, 128), 4, 2, 1, 32),
                          C((32, 256), 4, 2, 1, 32)],
        "attn_bwd_dq": [C((256, 32), 8, 1, 2, 32), C((256, 32), 8, 2, 2, 32), C((128, 32), 4, 1, 2, 32),
                        C((128, 64), 4, 2, 1, 32), C((128, 32), 4, 2, 2, 32)],
        "mxfp4_gemm": [C((256, 256, 256), 4, 2, 1, 16), C((256, 256, 256), 4, 2, 1, 32),
                       C((256, 256, 256), 8, 2, 2, 16, 1, NO_AGPR), C((128, 128, 256), 4, 2, 2, 16)],
    },
}
# fmt: on
