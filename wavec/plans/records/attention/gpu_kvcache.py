"""The launches of attention to a cache. None depends on a length that lies on the device."""

from typing import Any

from wavec.plans.launches import Request, StageList, cdiv, round_up
from wavec.plans.op import HALVES
from wavec.plans.records.attention import registries
from wavec.plans.records.attention.gpu import LARGEST_DIM, Launches
from wavec.plans.records.attention.gpu_forward import attend
from wavec.plans.records.attention.host_kvcache import Record, queries_advance
from wavec.plans.stages import KernelStage

_APPENDED_HEADS = 8
_LATENT_STEP, _MOST_OTHER_COLUMNS = 128, 64  # the latent kernel's keys: values, and then a few more columns


def stages(op: Record, request: Request) -> list[KernelStage]:
    writes = StageList(request)
    cache = writes.named("cache_batch_idx", "cache_leftpad", "block_table") | {"appended": op.appended}
    if (lengths := request.tensors.get("cache_seqlens")) is not None:
        cache["cache_length" if lengths.by_value else "cache_seqlens"] = lengths
    constants = {"PAGE": op.page_size}
    if "k" in op.inputs:
        _append(op, writes, cache, constants)

    plain, tensors = op.plain(op.packed), writes.tensors
    tensors["k"], tensors["v"] = tensors.pop("k_cache"), tensors.pop("v_cache")
    others = plain.shape.dim - op.value_dim
    is_latent = op.options.value_dim and op.inputs["q"].dtype in HALVES and op.value_dim % _LATENT_STEP == 0
    is_latent = is_latent and 0 < others <= _MOST_OTHER_COLUMNS and op.value_dim <= LARGEST_DIM
    launches = Launches(plain, request._replace(tensors=tensors), LARGEST_DIM + others * is_latent)
    launches.longest_k, row = min(op.options.max_seqlen_k or op.capacity, op.capacity), None
    if "into" in op.inputs and op.packed and launches.tensors["out"] is not tensors["out"]:
        launches.copy(tensors["out"], launches.tensors["out"])  # a padded copy must keep the unwritten rows
    if is_latent:
        rows = launches.longest_q * plain.shape.heads // op.kv_heads
        row = launches.row(registries.ATTENTION_LATENT, {"rows": rows})
        launches.constants["DIM"] = op.value_dim + round_up(others, 32)
        cache["v"] = None
    attend(launches, cache, constants, row, op.options.num_splits)
    return writes.stages + launches.finish()


def _append(op: Record, launches: StageList, cache: dict[str, Any], constants: dict[str, Any]) -> None:
    q = launches.tensors["q"]
    arguments = launches.named("k", "v", "k_cache", "v_cache", "k_descale", "v_descale") | cache
    tokens, heads, pairs = op.appended, cdiv(op.kv_heads, _APPENDED_HEADS), 0
    if "rotary_cos" in op.inputs:
        launches.tensors["q"] = rotated = launches.allocate(*q.spec)
        arguments |= launches.named("rotary_cos", "rotary_sin") | {"q": q, "rotated_q": rotated}
        arguments["queries_advance"] = queries_advance(op)
        tokens, heads = max(tokens, q.shape[2]), heads + cdiv(q.shape[1], _APPENDED_HEADS)
        pairs = op.inputs["rotary_cos"].shape[1]
    constants = constants | {"PAIRS": pairs, "INTERLEAVED": op.options.rotary_interleaved}
    constants |= {"HEADS": _APPENDED_HEADS, "COLUMNS": round_up(max(q.shape[3], op.value_dim), 64)}
    grid = op.batch * tokens, heads
    launches.launch("append", "attention.append:append", grid, arguments | {"tokens": tokens}, constants)
