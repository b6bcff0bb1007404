"""The builders of the `hip` and `emulator` back ends. Importing this registers them."""

from wavec.plans.gpu import attention, mx, rmsnorm

__all__ = ["attention", "mx", "rmsnorm"]
