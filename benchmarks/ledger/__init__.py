"""The ledger: checked-in figures of some kernels, against which CI notices a slower one."""
