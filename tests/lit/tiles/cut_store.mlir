// RUN: wavec opt %s --passes distribute --target gfx950 | FileCheck %s

// Whole runs are stored wide wherever the rows end. Only a run that the edge cuts goes element by element.
// CHECK: vector.store {{.*}} vector<16xi8>
// CHECK: scf.if
// CHECK-NOT: vector.store {{.*}} vector<16xi8>
// CHECK: arith.cmpi uge
// CHECK-COUNT-8: vector.store {{.*}} vector<2xi8>
// CHECK-NOT: vector.store
gpu.module @kernels {
  gpu.func @kernel(%out: memref<1xi8> {wavec.type = "bfloat16[ru]@16"}, %value: bf16, %columns: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %rows = arith.constant 8 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %tile = "tile.splat"(%value) : (bf16) -> tensor<8x64xbf16>
    %w = "tile.window"(%out, %start, %zero, %zero, %rows, %columns, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<8x64xbf16>
    "tile.store"(%tile, %w) : (tensor<8x64xbf16>, memref<8x64xbf16>) -> ()
    gpu.return
  }
}
