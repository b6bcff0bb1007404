// RUN: wavec opt %s --target gfx942 --passes select,dead-code | FileCheck %s
// Hints may come as LLVM intrinsics. A bare barrier keeps the order of accesses, and waits only for LDS.
// CHECK: fence
// CHECK-NEXT: s_setprio 1
// CHECK-NEXT: fence
// CHECK-NEXT: lds_barrier
// CHECK-NEXT: fence
gpu.module @kernels {
  gpu.func @hints() kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %zero = arith.constant 0 : i32
    llvm.call_intrinsic "llvm.amdgcn.sched.barrier"(%zero) : (i32) -> ()
    llvm.call_intrinsic "llvm.amdgcn.sched.group.barrier"(%zero, %zero, %zero) : (i32, i32, i32) -> ()
    rocdl.s.setprio 1
    rocdl.s.barrier
    gpu.return
  }
}
