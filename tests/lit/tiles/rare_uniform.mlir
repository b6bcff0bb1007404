// RUN: wavec opt %s --passes distribute --target gfx942 | FileCheck %s

// A scalar condition is the branch's own, and every element then makes the first choice.
// CHECK-NOT: gpu.ballot
// CHECK: scf.if %arg1
// CHECK: arith.muli
// CHECK-NOT: arith.select
// CHECK: } else {
!tile = tensor<256xi32>
gpu.module @kernels {
  gpu.func @kernel(%out: memref<1xi8> {wavec.type = "int32[u]@16"}, %squares: i1)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 256 : i32
    %start = arith.constant 0 : i64
    %w = "tile.window"(%out, %start, %zero, %size, %start) {axes = "u"}
        : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xi32>
    %given = "tile.load"(%w) : (memref<256xi32>) -> !tile
    %everywhere = "tile.splat"(%squares) : (i1) -> tensor<256xi1>
    %squared = arith.muli %given, %given : !tile
    %chosen = arith.select %everywhere, %squared, %given {tile.rare} : tensor<256xi1>, !tile
    "tile.store"(%chosen, %w) : (!tile, memref<256xi32>) -> ()
    gpu.return
  }
}
