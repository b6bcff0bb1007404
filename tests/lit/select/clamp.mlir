// RUN: wavec opt %s --target gfx942 --passes select,dead-code | FileCheck %s
// A power or an FMA that is clamped to 0 and 1 is one instruction. Other bounds take their own.
// CHECK: v_exp_f32 {{.*}}clamp
// CHECK-NOT: v_min
// CHECK: global_store_dword
// CHECK: v_min_f32
// CHECK: v_fma_f32 {{.*}}clamp
gpu.module @kernels {
  gpu.func @clamp(%x: memref<64xf32>, %y: memref<64xf32>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0.0 : f32
    %one = arith.constant 1.0 : f32
    %two = arith.constant 2.0 : f32
    %thread = gpu.thread_id x
    %v = memref.load %x[%thread] : memref<64xf32>
    %power = math.exp2 %v fastmath<afn> : f32
    %positive = arith.maxnumf %power, %zero : f32
    %to_one = arith.minnumf %positive, %one : f32
    memref.store %to_one, %x[%thread] : memref<64xf32>
    %to_two = arith.minnumf %positive, %two : f32
    memref.store %to_two, %y[%thread] : memref<64xf32>
    %line = math.fma %to_two, %v, %v : f32
    %above = arith.maxnumf %line, %zero : f32
    %within = arith.minnumf %above, %one : f32
    memref.store %within, %x[%thread] : memref<64xf32>
    gpu.return
  }
}
