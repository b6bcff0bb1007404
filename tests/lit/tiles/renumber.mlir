// RUN: wavec opt %s --passes renumber --target gfx942 | FileCheck %s

// Pairs of neighbours load the same data, so each of the eight chiplets gets one range of numbers.
// CHECK-NOT: wavec.chiplets
// CHECK: gpu.block_id
// CHECK: gpu.grid_dim
// CHECK: arith.remui {{.*}}, %c8_i32
// CHECK-NOT: gpu.block_id
// CHECK: arith.shrsi
gpu.module @kernels {
  gpu.func @kernel(%x: memref<1xi8> {wavec.type = "int32[u]@16"}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>, wavec.chiplets = 8} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %start = arith.constant 0 : i64
    %index = gpu.block_id x
    %number = arith.index_cast %index : index to i32
    %pair = arith.shrsi %number, %one : i32
    scf.for %i = %zero to %n step %one : i32 {
      %w = "tile.window"(%x, %start, %pair, %n, %start) {axes = "u"}
          : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xi32>
      %loaded = "tile.load"(%w) : (memref<256xi32>) -> tensor<256xi32>
    }
    gpu.return
  }
}
