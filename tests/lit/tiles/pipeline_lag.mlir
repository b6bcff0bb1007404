// RUN: wavec opt %s --passes barriers --target gfx950 | FileCheck %s

// The second MMA of an online softmax runs an iteration late, with the rescaling of its accumulator.
// In the prologue, its operand's window is empty and its scale is one.
// CHECK-LABEL: @attention
// CHECK: "tile.copy"
// CHECK: %[[EMPTY:[0-9]+]] = "tile.window"({{.*}}, %false
// CHECK: "tile.copy"(%[[EMPTY]],
// CHECK: arith.constant 1.0{{.*}} : f32
// CHECK: %[[LOOP:[0-9]+]]:4 = scf.for
// CHECK: "tile.barrier"
// CHECK-NOT: tile.barrier
// CHECK: %[[SCALED:[0-9]+]] = arith.mulf %arg
// CHECK: "tile.mma"
// CHECK: "tile.mma"(%arg{{[0-9]+}}, %{{[0-9]+}}, %[[SCALED]])
// CHECK: math.exp2
// CHECK-NOT: tile.mma
// CHECK: scf.yield
// CHECK: "tile.wait"
// CHECK-NEXT: "tile.barrier"
// CHECK: arith.mulf %[[LOOP]]
// CHECK: %[[LAST:[0-9]+]] = "tile.mma"(%[[LOOP]]
// CHECK-NOT: tile.mma

// An MMA stays in its iteration if another reads the same ring, which would then need one more slot.
// CHECK-LABEL: @one_ring
// CHECK: scf.for
// CHECK: "tile.mma"
// CHECK: math.exp2
// CHECK: "tile.mma"
// CHECK: scf.yield
// CHECK-NOT: tile.mma

// In a GEMM, the scaled sum that would end an iteration follows the next one's barrier. The scalar is carried.
// CHECK-LABEL: @scaled
// CHECK: scf.for
// CHECK: "tile.barrier"
// CHECK: %[[SCALE:[0-9]+]] = "tile.splat"(%arg
// CHECK: %[[TERM:[0-9]+]] = arith.mulf %arg{{[0-9]+}}, %[[SCALE]]
// CHECK: arith.addf %arg{{[0-9]+}}, %[[TERM]]
// CHECK: "tile.mma"
// CHECK-NOT: arith.addf
// CHECK: scf.yield
!shared = memref<32x32xbf16, #gpu.address_space<workgroup>>
!window = memref<32x32xbf16>
!sums = tensor<32x32xf32>
!narrow = tensor<32x32xbf16>
gpu.module @kernels {
  gpu.func @attention(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias},
                      %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> !sums
    %total = scf.for %row = %zero to %n step %step iter_args(%sum = %empty) -> !sums : i32 {
      %k = "tile.window"(%a, %start, %row, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> !window
      %keys = "tile.stage"(%k) : (!window) -> !shared
      %values = "tile.stage"(%k) : (!window) -> !shared
      %turned = "tile.transpose"(%keys) {order = array<i64: 1, 0>} : (!shared) -> !shared
      %scores = "tile.mma"(%keys, %turned, %empty) : (!shared, !shared, !sums) -> !sums
      %p = math.exp2 %scores : !sums
      %decay = "tile.reduce"(%p) {combine = "arith.addf", axis = 1} : (!sums) -> tensor<32x1xf32>
      %spread = "tile.broadcast"(%decay) : (tensor<32x1xf32>) -> !sums
      %scaled = arith.mulf %sum, %spread : !sums
      %narrow = arith.truncf %p : !sums to !narrow
      %more = "tile.mma"(%narrow, %values, %scaled) : (!narrow, !shared, !sums) -> !sums
      scf.yield %more : !sums
    } {tile.stages = 2}
    %o = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<32x32xf32>
    "tile.store"(%total, %o) : (!sums, memref<32x32xf32>) -> ()
    gpu.return
  }

  gpu.func @one_ring(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> !sums
    %total = scf.for %row = %zero to %n step %step iter_args(%sum = %empty) -> !sums : i32 {
      %k = "tile.window"(%a, %start, %row, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> !window
      %keys = "tile.stage"(%k) : (!window) -> !shared
      %scores = "tile.mma"(%keys, %keys, %empty) : (!shared, !shared, !sums) -> !sums
      %p = math.exp2 %scores : !sums
      %narrow = arith.truncf %p : !sums to !narrow
      %more = "tile.mma"(%narrow, %keys, %sum) : (!narrow, !shared, !sums) -> !sums
      scf.yield %more : !sums
    } {tile.stages = 2}
    gpu.return
  }

  gpu.func @scaled(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> !sums
    %total = scf.for %row = %zero to %n step %step iter_args(%sum = %empty) -> !sums : i32 {
      %k = "tile.window"(%a, %start, %row, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> !window
      %tile = "tile.stage"(%k) : (!window) -> !shared
      %term = "tile.mma"(%tile, %tile, %empty) : (!shared, !shared, !sums) -> !sums
      %scale = arith.sitofp %row : i32 to f32
      %spread = "tile.splat"(%scale) : (f32) -> !sums
      %scaled = arith.mulf %term, %spread : !sums
      %more = arith.addf %sum, %scaled : !sums
      scf.yield %more : !sums
    } {tile.stages = 2}
    gpu.return
  }
}
