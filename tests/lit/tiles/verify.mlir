// RUN: not wavec opt %s --passes verify 2>&1 | FileCheck %s
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %w = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<16x16xf32>
    // CHECK: verify.mlir:13:{{[0-9]+}}: error: tile.load gives tensor<16x16xf32>, not tensor<16x32xf32>
    %loaded = "tile.load"(%w) : (memref<16x16xf32>) -> tensor<16x32xf32>
    gpu.return
  }
}
