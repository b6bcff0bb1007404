"""The builders of the `hip` and `emulator` back ends. Importing this registers them."""

from wavec.plans.gpu import attention, gemm, mx, rmsnorm

__all__ = ["attention", "gemm", "mx", "rmsnorm"]
