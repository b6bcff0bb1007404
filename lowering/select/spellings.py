"""Rewrites the syntax of MLIR 21 and 22 into that of our parser. Every op stays on its line."""

import re
from collections.abc import Callable
from functools import partial

from wavec.errors import CompileError

# What stands between an op's name and its attribute dictionary or its type.
_OPERANDS = r"(?:\([^(){}]*\)|[^(){}:=]){0,4096}?"
_DICTIONARY = r"\{([^{}]*)\}"
_ENTRY = re.compile(r'([\w.]+)(?:\s*=\s*((?:"[^"]*"|\[[^\]]*\]|<[^>]*>|[^,])+))?')


def _extracted(dictionary: str, names: str, form: str) -> tuple[str, str]:
    """The entries with these names, each in the syntax `form`, and a dictionary of the others."""
    entries = {entry[1]: entry for entry in _ENTRY.finditer(dictionary)}
    values = {name: entries.pop(name)[2] for name in names.split() if name in entries}
    spelled = [
        form.format(name, value.partition(":")[0].strip()) if value else name
        for name, value in values.items()
    ]
    rest = f" {{{', '.join(entry[0] for entry in entries.values())}}}" if entries else ""
    return " ".join(spelled), rest + "\n" * (dictionary.count("\n") - rest.count("\n"))


def _as_keywords(names: str, form: str, match: re.Match[str]) -> str:
    """An op's own attributes have left its dictionary."""
    keywords, rest = _extracted(match[2], names, form)
    return f"{match[1]} {keywords}{rest}" if keywords else match[0]


def _mfma(match: re.Match[str]) -> str:
    name, operands, dictionary, pattern = match.groups("")
    blocks, dictionary = _extracted(dictionary, "blocks", "{}({})")
    shape, dictionary = _extracted(dictionary.strip(" {}"), "m n k", "{1}")
    entries = dictionary.strip(" {}") + f", blgp = {pattern}" * bool(pattern)
    keywords, rest = _extracted(entries, "cbsz abid blgp reducePrecision negateA negateB negateC", "{}({})")
    respelled = f"{name} {blocks} {shape.replace(' ', 'x')}{operands} {keywords}{rest} :"
    return respelled if blocks or shape or keywords else match[0]


def _raw_buffer_access(match: re.Match[str]) -> str:
    name, dictionary, operands, scalar = match.groups("")
    check = "false" if "boundsCheck = false" in dictionary else "true"
    offset, rest = _extracted(re.sub(r"boundsCheck = \w+", "", dictionary), "indexOffset", "{}({})")
    return f"{name} boundsCheck({check}) {operands} {offset}{scalar and f' sgprOffset({scalar})'}{rest}"


def _keyword_rule(ops: str, names: str, form: str) -> tuple[str, Callable[[re.Match[str]], str]]:
    return rf"({ops}(?=[\s(]){_OPERANDS}){_DICTIONARY}", partial(_as_keywords, names, form)


_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # Generic syntax.
    (r"#gpu<(dim|shuffle_mode|all_reduce_op|broadcast) (\w+)>", r"#gpu.\1<\2>"),
    (r"#amdgpu<mfma_perm_b (\w+)>", r"#rocdl.mfma_perm_b<\1>"),
    (r"#amdgpu<dpp_perm (\w+)>", r"#amdgpu.dpp_perm<\1>"),
    (r"#amdgpu[<.]sched_barrier_opt ?<?([\w|]+)>>?(?=\})", r"#rocdl.sched_group_mask<\1>"),
    (r'("rocdl\.sched\.[\w.]+"\(\) <\{[^{}]*mask = )\d+ : i32', r"\1#rocdl.sched_group_mask<none>"),
    (r'("amdgpu\.raw_buffer_atomic_[^\n]* : \(([^,\n]+),[^\n]*\) -> )\(\)', r"\1\2"),
    (r'"(hal\.tensor|hal\.buffer_view|flow)\.', r'"host.\1.'),  # host code, which is dropped unread
    (r"(#iree_codegen\.translation_info<pipeline = )None", r"\1#iree_codegen.no_pipeline"),
    # Custom syntax. A scheduling barrier's mask is not kept, since ours stop every instruction.
    (r"(rocdl\.sched\.(?:group\.)?barrier) \d+", r"\1 none"),
    (r"(amdgpu\.sched_barrier allow =) *<[\w| ]+>", r"\1 none"),
    (r"(vector\.(?:extract|insert)_strided_slice\s[^{}:=]*)\{([^{}]*)\}", r"\1\2"),
    (r"vector\.splat (%\S+) : (vector<(?:\d+x)*(\w+)>)", r"vector.broadcast \1 : \3 to \2"),
    (rf"(amdgpu\.(?:scaled_)?mfma)(?=[\s(])({_OPERANDS})(?:{_DICTIONARY})?(?: *blgp = +(\w+))? *:", _mfma),
    (
        rf"(amdgpu\.raw_buffer_\w+) (?:{_DICTIONARY} )?(%[^\]:]*\])(?: sgprOffset (%[\w#.$-]+))?",
        _raw_buffer_access,
    ),
    _keyword_rule(
        r"vector\.(?:(?:masked)?(?:load|store)|gather|scatter)", "alignment nontemporal", "{} = {}"
    ),
    _keyword_rule(r"memref\.alloca?", "alignment", "{} = {}"),
    _keyword_rule(r"memref\.(?:load|store)", "alignment nontemporal", "{}({})"),
    _keyword_rule(r"amdgpu\.(?:dpp|permlane_swap)", "row_mask bank_mask fetch_inactive bound_ctrl", "{}({})"),
]


def upgrade_syntax(text: str) -> str:
    for old, new in _RULES:
        text = re.sub(old, new, text)
    return text


def explained(error: CompileError, text: str) -> CompileError:
    """A parser's message without its C++ names, and with the way round a change of syntax."""
    message = re.sub(r"`?(?:::)?(?:\w+::)+(\w+?)(?:Attr|Op)?\b`?", r"\1", error.message)
    message = re.sub(r"\b[A-Z]\w*_[A-Z]\w*[a-z]\w* parameter", "the parameter", message)
    if "llvm.func" in text:
        message += ". wavec does not read kernels in the LLVM dialect: give the IR from before that lowering"
    elif message.startswith(("custom op", "expected")):
        message += ". If another MLIR release reads this file, print it there with --mlir-print-op-generic"
    return CompileError(message, error.location)
