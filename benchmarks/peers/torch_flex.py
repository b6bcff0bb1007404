"""The Triton kernels that `torch.compile` generates for `flex_attention` on ROCm.

Inductor needs a GPU to run, so this fills in its templates, read from the installed torch. As there,
sizes and strides are constants, and the tile sizes are those of its ROCm heuristics.
"""

import dataclasses
import hashlib
import textwrap
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import jinja2
import torch

from benchmarks.cache import CACHE, write_whole
from benchmarks.peers.checkouts import script

_TEMPLATES = Path(torch.__file__).parent / "_inductor" / "kernel" / "flex" / "templates"
_LISTS = {
    "KV_NUM_BLKS": "kv_num_blocks",
    "KV_IDX": "kv_indices",
    "Q_NUM_BLKS": "q_num_blocks",
    "Q_IDX": "q_indices",
}
_LISTS |= {f"FULL_{name}": f"full_{attribute}" for name, attribute in _LISTS.items()}
_FLAGS = {
    "PRESCALE_QK": False,
    "ROWS_GUARANTEED_SAFE": False,
    "BLOCKS_ARE_CONTIGUOUS": False,
    "USE_TMA": False,
}
_FLAGS |= {"OUTPUT_MAX": False, "OUTPUT_LOGSUMEXP": True, "WRITE_DQ": True, "SAFE_HEAD_DIM": True}
_HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"


class TritonMods(NamedTuple):
    """Expressions in `{score}`, `{b}`, `{h}`, `{m}`, `{n}` and the captured tensors."""

    score: str = "{score}"
    gradient: str = "{grad_score_mod}"
    mask: str = "True"


def default_config(target: str, dim: int, backward: bool) -> dict[str, int]:
    from torch._inductor.template_heuristics.triton import ROCmConfigHeuristic  # once Triton has a driver

    device = SimpleNamespace(gcnArchName=target)
    capability = 9, int(target[4])
    with mock.patch.multiple(
        torch.cuda, get_device_capability=lambda: capability, get_device_properties=lambda _: device
    ):
        heuristic = ROCmConfigHeuristic()
        choose = heuristic.get_flex_attn_bwd_configs if backward else heuristic.get_flex_attn_fwd_configs
        return dataclasses.asdict(choose(dim, torch.bfloat16)[-1]) | {"kpack": 1}


def launch(
    tensors: Mapping[str, Any],
    captured: Mapping[str, Any],
    mods: TritonMods,
    mask: Any,
    config: Mapping[str, int],
) -> None:
    """`tensors` has the template's names, and `RESULT`: the output, or with `DO` among them, dK."""
    (batch, heads, queries, dim), (_, kv_heads, keys, _) = tensors["Q"].shape, tensors["K"].shape
    tiles = {name.upper(): size for name, size in config.items() if name.startswith("block_")}
    is_sparse = mask.full_kv_num_blocks is not None
    lists = {
        name: getattr(mask, attribute if is_sparse else attribute.removeprefix("full_"))
        for name, attribute in _LISTS.items()
    }
    arguments = {**tensors, **lists, **captured}
    defines = _FLAGS | tiles | {"SM_SCALE": dim**-0.5, "GQA_SHARED_HEADS": heads // kv_heads}
    defines |= {f"{side}_HEAD_DIM{kind}": dim for side in ("QK", "V") for kind in ("", "_ROUNDED")}
    defines |= {"SPARSE_Q_BLOCK_SIZE": mask.BLOCK_SIZE[0], "SPARSE_KV_BLOCK_SIZE": mask.BLOCK_SIZE[1]}
    defines |= {"HAS_FULL_BLOCKS": is_sparse, "IS_DIVISIBLE": not (queries % 128 or keys % 128)}
    defines |= {"FLOAT32_PRECISION": "'ieee'", "INDEX_DTYPE": "tl.int32"}
    if "DO" in tensors:
        parts = "flex_backwards", "utilities"
        grid = (
            -(-queries // tiles["BLOCK_M2"]) * (heads // kv_heads) - -keys // tiles["BLOCK_N1"],
            batch,
            kv_heads,
        )
    else:
        parts, grid = (
            ("flex_attention", "utilities", "common"),
            (-(-queries // tiles["BLOCK_M"]), batch, heads),
        )
    text = _render(
        "".join((_TEMPLATES / f"{part}.py.jinja").read_text() for part in parts),
        arguments,
        list(captured),
        defines,
        mods,
    )
    path = CACHE / "flex" / f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:16]}.py"
    write_whole(path, text.encode())
    options = {name: value for name, value in config.items() if not name.startswith("block_")}
    script(path, path.parent).flex[grid](*arguments.values(), **options)


def _render(
    template: str,
    arguments: Mapping[str, Any],
    captured: list[str],
    defines: Mapping[str, Any],
    mods: TritonMods,
) -> str:
    parameters = ", ".join(f"arg_{name}" for name in arguments)
    constants = "".join(f"{name}: tl.constexpr = {value}\n" for name, value in defines.items())

    def def_kernel(*names: str) -> str:
        body = constants + "".join(f"{name} = arg_{name}\n" for name in names if name in arguments)
        unused = "".join(f"{name} = None\n" for name in names if name not in arguments)
        return f"{_HEADER}@triton.jit\ndef flex({parameters}):\n{textwrap.indent(body + unused, '    ')}"

    def modification(subgraph_number: int, output_name: str | None, **inputs: Any) -> str:
        if output_name is None:  # the gradients of captured tensors
            return "pass"
        expression = {"post_mod_scores": mods.score, "grad_scores": mods.gradient}.get(output_name, mods.mask)
        return (
            f"{output_name} = {expression.format(**inputs, **{name: f'arg_{name}' for name in captured})}\n"
        )

    def store_output(indices: tuple[str, ...], value: str, mask: str, **_: Any) -> str:
        strides = arguments["RESULT"].stride()
        offset = " + ".join(f"{index} * {stride}" for index, stride in zip(indices, strides, strict=True))
        return f"tl.store(arg_RESULT + ({offset}), {value}, {mask})"

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["indent_except_first"] = lambda text, depth: text.replace("\n", "\n" + "    " * depth)
    return environment.from_string(template).render(
        defines,
        def_kernel=def_kernel,
        modification=modification,
        store_output=store_output,
        gen_argdefs=lambda: parameters,
        gen_defines=lambda: constants,
        size=lambda name, axis: arguments[name].size(axis),
        stride=lambda name, *axis: arguments[name].stride(*axis),
    )
