"""The library's ops."""

from wavec.plans.records import attention, gemm, linear, mx, norms

OPS = (*gemm.OPS, *attention.OPS, *norms.OPS, *mx.OPS, *linear.OPS)
# What a command line can name, and what `wavec build` compiles.
LIBRARY = {op.name: op for op in OPS if op.registries}
REGISTRIES = tuple(dict.fromkeys(registry for op in OPS for registry in op.registries))
