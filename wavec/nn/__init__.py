"""torch modules on wavec's ops, and `convert`, which puts them into a model."""

from wavec.nn.conversion import convert
from wavec.nn.linear import MXExperts, MXLinear
from wavec.nn.norms import LayerNorm, RMSNorm

__all__ = ["LayerNorm", "MXExperts", "MXLinear", "RMSNorm", "convert"]
