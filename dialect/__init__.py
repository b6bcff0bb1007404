"""The tile dialect: its ops, their verifiers, and the layout algebra."""
