"""Flash attention. Tensors are views of `[batch, heads, tokens, dim]`, of any strides."""
