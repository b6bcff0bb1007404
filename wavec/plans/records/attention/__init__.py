"""Attention, forward and backward."""

from wavec.plans.records.attention.flex import FlexBackward, FlexForward
from wavec.plans.records.attention.kvcache import AttentionWithCache
from wavec.plans.records.attention.passes import AttentionBackward, AttentionForward

__all__ = ["OPS", "AttentionBackward", "AttentionForward", "FlexBackward", "FlexForward"]

OPS = (AttentionForward, AttentionBackward, AttentionWithCache, FlexForward, FlexBackward)
