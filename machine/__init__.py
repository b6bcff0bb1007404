"""Targets, the opcode table, and machine IR with its printer and parser."""
