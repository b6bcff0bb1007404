// RUN: wavec opt %s --passes distribute --target gfx942 | FileCheck %s

// A wave that needs the first of two choices that otherwise agree takes it whole, with no select.
// CHECK: gpu.ballot
// CHECK: scf.if
// CHECK: arith.maxsi
// CHECK-NOT: arith.select
// CHECK: } else {
!tile = tensor<256xi32>
gpu.module @kernels {
  gpu.func @kernel(%out: memref<1xi8> {wavec.type = "int32[u]@16"}, %least: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 256 : i32
    %start = arith.constant 0 : i64
    %w = "tile.window"(%out, %start, %zero, %size, %start) {axes = "u"}
        : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xi32>
    %given = "tile.load"(%w) : (memref<256xi32>) -> !tile
    %floor = "tile.splat"(%least) : (i32) -> !tile
    %below = arith.cmpi slt, %given, %floor : !tile
    %raised = arith.maxsi %given, %floor : !tile
    %chosen = arith.select %below, %raised, %given {tile.rare, tile.either} : tensor<256xi1>, !tile
    "tile.store"(%chosen, %w) : (!tile, memref<256xi32>) -> ()
    gpu.return
  }
}
