"""Register allocation: liveness, spilling, assignment and an independent checker."""
