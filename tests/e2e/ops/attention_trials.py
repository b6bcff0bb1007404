"""One combination of attention's options, run through the public ops and compared with float64."""

import dataclasses
import itertools
import random
from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.e2e.ops.attention_bounds import plain_attention, share_of_bound, units_allowed
from wavec import ops
from wavec.references.attention import Attention

MASKS = {
    "none": {},
    "top_left": {"causal": True, "bottom_right": False},
    "bottom_right": {"causal": True},
    "window": {"window_size": (37, 9)},
    "causal_window": {"window_size": (70, -1), "causal": True},
}
GRADIENTS = {"a32": {}, "a16": {"atomic32": False}, "deterministic": {"deterministic": True}}

CHOICES = {
    "dims": [(8, 8), (20, 20), (64, 64), (80, 80), (128, 128), (192, 128), (64, 136), (256, 256), (512, 512)],
    "lengths": [(1, 1), (1, 300), (77, 130), (256, 128), (290, 33), (1, 2100)],
    "heads": [(1, 1), (4, 2), (3, 1)],
    "packed": [False, True],
    "mask": list(MASKS),
    "bias": ["none", "bool", "additive", "float32"],
    "sinks": [False, True],
    "mask_gradient": [False, True],
    "alibi": [False, True],
    "softcap": [0.0, 2.5],
    "scale": [None, 0.0, -0.15],
    "dropout": ["none", "value", "memory"],
    "rounding": ["nearest_even", "nearest_away", "toward_zero"],
    "gradient": list(GRADIENTS),
    "strides": ["dense", "heads_first", "padded", "misaligned", "transposed"],
}


@dataclass(frozen=True)
class Trial:
    dtype: str = "bfloat16"
    dims: tuple[int, int] = (64, 64)
    lengths: tuple[int, int] = (77, 130)
    heads: tuple[int, int] = (2, 1)
    batch: int = 2
    packed: bool = False
    mask: str = "none"
    bias: str = "none"
    sinks: bool = False
    mask_gradient: bool = False
    alibi: bool = False
    softcap: float = 0.0
    scale: float | None = None
    dropout: str = "none"
    dropout_p: float = 0.25
    seed: int = 2**63 + 12345
    offset: int = 2**32 - 70
    rounding: str = "nearest_even"
    gradient: str = "a32"
    strides: str = "dense"

    def __str__(self):
        changed = [(f.name, getattr(self, f.name), f.default) for f in dataclasses.fields(self)]
        return ",".join(f"{name}={value}" for name, value, default in changed if value != default) or "plain"


def covering_pairs(choices, seed=0):
    """Trials among which every pair of values of two options occurs, chosen greedily."""
    rng = random.Random(seed)
    settings = [(name, value) for name, values in choices.items() for value in values]
    missing = {(a, b): None for a, b in itertools.combinations(settings, 2) if a[0] != b[0]}
    while missing:
        start = dict(next(iter(missing)))
        drafts = [{name: rng.choice(values) for name, values in choices.items()} | start for _ in range(40)]
        best = max(
            drafts, key=lambda draft: sum(p in missing for p in itertools.combinations(draft.items(), 2))
        )
        for pair in itertools.combinations(best.items(), 2):
            missing.pop(pair, None)
        yield best


def lay_out(x, strides):
    """The same values with other strides, and NaN between them."""
    if strides == "dense":
        return x
    if strides in ("heads_first", "transposed"):
        axes = (-3, -2) if strides == "heads_first" else (-3, -1)
        return np.ascontiguousarray(x.swapaxes(*axes)).swapaxes(*axes)
    margin = 16 if strides == "padded" else 1
    view = np.full((*x.shape[:-1], x.shape[-1] + 3 * margin), np.nan, x.dtype)[..., margin : -2 * margin]
    view[...] = x
    return view


class Experiment:
    """A trial's inputs. Sequences are kept packed, and reshaped for batch mode."""

    def __init__(self, trial):
        self.trial, rng = trial, np.random.default_rng(0)
        (heads, kv_heads), (dim, value_dim) = trial.heads, trial.dims
        self.fp8 = trial.dtype.startswith("float8")
        self.out_type = "bfloat16" if self.fp8 else trial.dtype
        lengths = [trial.lengths] * trial.batch
        if trial.packed:  # ragged, then one sequence with no keys and one with no queries
            lengths = [(q - q * i // 5, k - k * i // 7) for i, (q, k) in enumerate(lengths)]
            lengths += [(min(trial.lengths[0], 3), 0), (0, min(trial.lengths[1], 5))]
        self.batch, self.bounds = len(lengths), np.cumsum([(0, 0), *lengths], axis=0, dtype=np.int32)
        queries, keys = self.bounds[-1]
        self.q, self.k = (
            rng.standard_normal((*s, dim)).astype(trial.dtype) for s in ((queries, heads), (keys, kv_heads))
        )
        self.v = rng.standard_normal((keys, kv_heads, value_dim)).astype(trial.dtype)
        self.do = rng.standard_normal((queries, heads, value_dim)).astype(self.out_type)

        self.options = {"softmax_scale": trial.scale, "softcap": trial.softcap, "rounding": trial.rounding}
        self.options |= MASKS[trial.mask] | GRADIENTS[trial.gradient]
        if trial.bias != "none":
            bias = rng.standard_normal((self.batch, 1, *trial.lengths))
            bias[bias < -0.7] = bias[:, :, 1::9] = -np.inf
            kind = self.out_type if trial.bias == "additive" else trial.bias
            self.options["attn_mask"] = np.isfinite(bias) if kind == "bool" else bias.astype(kind)
        self.learns_mask = trial.mask_gradient and trial.bias in ("additive", "float32")
        if trial.sinks:
            self.options["sinks"] = rng.uniform(0, 5, heads).astype(np.float32)
        if trial.alibi:
            self.options["alibi_slopes"] = rng.uniform(0, 0.1, (self.batch, heads)).astype(np.float32)
        if trial.dropout != "none":
            carry = (lambda word: np.array([word], np.uint64)) if trial.dropout == "memory" else int
            self.options |= {
                "dropout_p": trial.dropout_p,
                "seed": carry(trial.seed),
                "offset": carry(trial.offset),
            }
        for name in "qkv" if self.fp8 else "":
            self.options[f"{name}_descale"] = rng.uniform(0.5, 1.5, (self.batch, kv_heads)).astype(np.float32)

    def compute(self):
        """The results of the ops, with tokens packed."""
        trial, options = self.trial, self.options

        def argument(x):
            batched = x if trial.packed else x.reshape(self.batch, len(x) // self.batch, *x.shape[1:])
            return lay_out(batched, trial.strides)

        q, k, v, do = map(argument, (self.q, self.k, self.v, self.do))
        if trial.packed:
            names = ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k")
            options = options | dict(zip(names, (*self.bounds.T.copy(), *trial.lengths), strict=True))
        forward = ops.flash_attn_varlen_func if trial.packed else ops.flash_attn_func
        out, lse, probs = forward(q, k, v, return_attn_probs=True, **options)
        results, self.plans, self.bias_gradients = {"out": out}, [ops.last_plan()], {}
        if not self.fp8:
            saved = do, q, k, v, lay_out(out, trial.strides), lse
            gradients = ops.attention_backward(*saved, mask_gradient=self.learns_mask, **options)
            results |= dict(zip(("dq", "dk", "dv"), gradients, strict=False))
            names = ["dsinks"] * trial.sinks + ["dmask"] * self.learns_mask
            self.bias_gradients = dict(zip(names, gradients[3:], strict=True))
            self.plans.append(ops.last_plan())
        results = {name: x.reshape(-1, *x.shape[-2:]) for name, x in results.items()}
        return results, lse if trial.packed else np.concatenate(lse, axis=1), probs

    def sequence(self, index):
        """The reference for one sequence, its rows, and its q, k, v and do as `[1, heads, tokens, dim]`."""
        trial, options = self.trial, self.options
        rows, keys = (slice(*bounds) for bounds in self.bounds[index : index + 2].T)
        parts = {"q": self.q[rows], "k": self.k[keys], "v": self.v[keys], "do": self.do[rows]}
        parts = {name: x.astype(float).swapaxes(0, 1)[None] for name, x in parts.items()}
        for name in "qkv" if self.fp8 else "":
            factors = options[f"{name}_descale"][index]
            parts[name] *= factors.repeat(parts[name].shape[1] // len(factors))[:, None, None]
        left, right = options.get("window_size", (-1, -1))
        mask, slopes = options.get("attn_mask"), options.get("alibi_slopes")
        attention = Attention(
            scale=trial.scale,
            window=(left, 0 if options.get("causal") else right),
            bottom_right=options.get("bottom_right", True),
            softcap=trial.softcap,
            mask=None if mask is None else mask[index, :, : parts["q"].shape[2], : parts["k"].shape[2]],
            alibi_slopes=None if slopes is None else slopes[index],
            sinks=options.get("sinks"),
            dropout_p=options.get("dropout_p", 0),
            seed=trial.seed,
            offset=trial.offset + index * trial.heads[0] * 64,
        )
        return attention, rows, parts.values()


def check(trial, plans=None):
    """Run a trial on the current back end, and return each result's error as a share of its bound.

    The plans that ran are added to `plans`.
    """
    experiment = Experiment(trial)
    results, lse, probs = experiment.compute()
    if plans is not None:
        plans += experiment.plans
    exact, plain = [], []
    exact_sums, plain_sums = (
        {name: np.zeros(found.shape) for name, found in experiment.bias_gradients.items()} for _ in range(2)
    )

    def adding_to(sums):
        dmask = sums["dmask"][index : index + 1, :, : q.shape[2], : k.shape[2]] if "dmask" in sums else None
        return dataclasses.replace(attention, dsinks=sums.get("dsinks"), dmask=dmask)

    for index in range(experiment.batch):
        attention, rows, (q, k, v, do) = experiment.sequence(index)
        out, exact_lse = attention.forward(q, k, v)
        sees_one_key = k.shape[2] == 1 or (q.shape[2] == 1 and trial.mask == "top_left")
        saved = results["out"][rows].swapaxes(0, 1)[None] if sees_one_key else out  # see attention_bounds
        exact.append((out, *adding_to(exact_sums).backward(do, q, k, v, saved, exact_lse)))
        weight_type = trial.dtype if experiment.fp8 else None
        plain.append(
            plain_attention(
                adding_to(plain_sums), q, k, v, do, experiment.out_type, trial.rounding, weight_type
            )
        )
        assert_allclose(lse[:, rows], exact_lse[0], rtol=1e-3, atol=1e-2, err_msg="lse")
        if trial.dropout != "none":
            signed = attention.probabilities(q, k, exact_lse)[0]
            found = probs[index, :, : q.shape[2], : k.shape[2]]
            assert_allclose(found, signed, rtol=2e-2, atol=1e-6, err_msg="probs")
            assert_array_equal((found < 0)[abs(signed) > 1e-20], (signed < 0)[abs(signed) > 1e-20])
    shares = {}
    for position, (name, actual) in enumerate(results.items()):
        right, naive = (
            np.concatenate([one[position][0].swapaxes(0, 1) for one in each]) for each in (exact, plain)
        )
        units = units_allowed(name, actual.dtype, trial.lengths[1], trial.rounding, trial.gradient != "a16")
        assert (actual.shape, actual.dtype) == (right.shape, experiment.out_type)
        shares[name] = float(share_of_bound(actual, right, naive, units))
    for name, actual in experiment.bias_gradients.items():
        assert actual.dtype == experiment.options["sinks" if name == "dsinks" else "attn_mask"].dtype
        units = units_allowed(name, experiment.out_type, 0, trial.rounding, True)
        narrow = actual.astype(experiment.out_type)
        shares[name] = float(share_of_bound(narrow, exact_sums[name], plain_sums[name], units))
    assert all(share <= 1 for share in shares.values()), f"errors as shares of their bounds: {shares}"
    return shares
