"""wavec's attention in Hugging Face transformers."""

import transformers

from wavec.integrations.transformers.attention import attention
from wavec.integrations.transformers.masks import make_mask

__all__ = ["attention", "register"]


def register() -> None:
    """Makes `attn_implementation="wavec"` available."""
    transformers.AttentionInterface.register("wavec", attention)
    transformers.AttentionMaskInterface.register("wavec", make_mask)
