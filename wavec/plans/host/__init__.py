"""The builders of the `cpu` and `reference` back ends. Importing this registers them."""

from wavec.plans.host import attention, mx, rmsnorm

__all__ = ["attention", "mx", "rmsnorm"]
