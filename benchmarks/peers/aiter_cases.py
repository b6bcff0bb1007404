"""AITER's assembly kernels on the benchmark's problems."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import Case, Unavailable
from benchmarks.peers.aiter_attention import AttentionShape, attention_case
from benchmarks.peers.aiter_gemms import GemmKernel, TunedGemm
from benchmarks.peers.aiter_launches import find
from benchmarks.problems import Arrays, Attention, Gemm, Problem
from wavec.ops import shuffle_scales, shuffle_weights

_GEMM_TILE = 256


@dataclass(frozen=True)
class Aiter:
    """Builds cases from the `hsa` folder of a wheel or a checkout."""

    target: str
    hsa: Path

    def __call__(self, problem: Problem, inputs: Arrays) -> Case:
        if isinstance(problem, Gemm):
            return self._gemm(problem, inputs)
        if isinstance(problem, Attention):
            return self._attention(problem, inputs)
        raise Unavailable("AITER has no assembly RMSNorm")

    def _gemm(self, p: Gemm, inputs: Arrays) -> Case:
        """Both kernels want shuffled scales: unless the problem allows for that, it is a further stage."""
        order = "BpreShuffle" if p.preshuffled else "noBpreShuffle"
        path = find(self.hsa / self.target, f"f4gemm/f4gemm_bf16_per1x32Fp4_{order}_256x256.co")
        kernel = GemmKernel(path, "fp4", _GEMM_TILE, _GEMM_TILE, can_split=False)
        scales = {name: shuffle_scales(inputs[name]) for name in ("a_scale", "b_scale")}
        b = shuffle_weights(inputs["b"]) if p.preshuffled else inputs["b"]
        case = TunedGemm("", self.target, p.m, p.n, p.k, kernel, 0, 0.0).case(inputs | scales | {"b": b})
        shuffling = 0 if p.preshuffled else 2 * (inputs["a_scale"].nbytes + inputs["b_scale"].nbytes)
        return case._replace(other_bytes=shuffling)

    def _attention(self, p: Attention, inputs: Arrays) -> Case:
        lengths, mode = (p.tokens,) * p.batch, (p.causal, p.backward, p.rounding, p.atomic32)
        shape = AttentionShape(lengths, lengths, p.heads, p.kv_heads, p.dim, p.dim, *mode)
        return attention_case(self.target, self.hsa, shape, inputs)
