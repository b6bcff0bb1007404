"""The builders of the `hip` and `emulator` back ends. Importing this registers them."""

from wavec.plans.gpu import mx

__all__ = ["mx"]
