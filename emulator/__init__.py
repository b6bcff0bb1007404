"""Runs CDNA code objects on the CPU, checks them, and models their cycles."""
