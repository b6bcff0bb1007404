"""The builders of the `hip` and `emulator` back ends. Importing this registers them."""
