// RUN: wavec opt %s --target gfx950 --passes select,dead-code | FileCheck %s
// The counter is an `index`, but needs one scalar register. What does not change is computed once, before
// the loop. A uniform load of memory that nothing writes is a scalar load.
// CHECK: v_cvt_f32_u32
// CHECK: v_mul_f32
// CHECK-NEXT: s_branch
// CHECK-NEXT: bb{{[0-9]+}}(%s{{[0-9]+}}, %v{{[0-9]+}}):
// CHECK-NOT: v_
// CHECK: s_load_dword
// CHECK-NEXT: v_fma_f32
// CHECK-NEXT: s_add_i32
// CHECK-NEXT: s_cmp_lt_u32
// CHECK-NEXT: s_cbranch_scc1
gpu.module @kernels {
  gpu.func @sum(%x: memref<?xf32> {llvm.noalias, llvm.readonly}, %out: memref<64xf32>, %scale: f32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %thread = gpu.thread_id x
    %n = memref.dim %x, %c0 : memref<?xf32>
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %zero) -> f32 {
      %lane = arith.index_cast %thread : index to i32
      %float = arith.uitofp %lane : i32 to f32
      %weight = arith.mulf %float, %scale : f32
      %v = memref.load %x[%i] : memref<?xf32>
      %term = arith.mulf %v, %weight fastmath<contract> : f32
      %next = arith.addf %total, %term fastmath<contract> : f32
      scf.yield %next : f32
    }
    memref.store %sum, %out[%thread] : memref<64xf32>
    gpu.return
  }
}
