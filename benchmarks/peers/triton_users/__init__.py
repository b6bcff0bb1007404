"""Triton and Gluon kernels that other people wrote, each with its inputs and a reference in torch.

A workload calls a library's own entry point, so it gets that library's configurations and autotuning.
"""

from benchmarks.peers.triton_users import aiter, fla, gluon, liger, tritonblas, vllm
from benchmarks.peers.triton_users.workload import Workload

WORKLOADS = {
    each.name: each
    for module in (liger, fla, aiter, vllm, tritonblas, gluon)
    for each in vars(module).values()
    if isinstance(each, Workload)
}
