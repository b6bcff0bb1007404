"""What each arithmetic opcode computes, as tables of small functions that become SIMD routines."""
