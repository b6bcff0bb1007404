// RUN: wavec opt %s --passes hoist | FileCheck %s
// The weights load before the sum, with their window. A tensor that the kernel writes loads in its place.
// CHECK: "tile.load"
// CHECK-NEXT: "tile.window"(%arg1
// CHECK-NEXT: "tile.load"
// CHECK: "tile.reduce"
// CHECK: "tile.window"(%arg2
// CHECK-NEXT: "tile.load"
!tile = tensor<1024xf32>
!window = memref<1024xf32>
gpu.module @kernels {
  gpu.func @kernel(%x: memref<1xi8> {wavec.type = "float32[u]@16", llvm.noalias},
                   %weights: memref<1xi8> {wavec.type = "float32[u]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[u]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4 : i64
    %xw = "tile.window"(%x, %start, %zero, %n, %stride) {axes = "u"} : (memref<1xi8>, i64, i32, i32, i64) -> !window
    %values = "tile.load"(%xw) : (!window) -> !tile
    %sum = "tile.reduce"(%values) {combine = "arith.addf", axis = 0} : (!tile) -> tensor<1xf32>
    %sums = "tile.broadcast"(%sum) : (tensor<1xf32>) -> !tile
    %ww = "tile.window"(%weights, %start, %zero, %n, %stride) {axes = "u"} : (memref<1xi8>, i64, i32, i32, i64) -> !window
    %gains = "tile.load"(%ww) : (!window) -> !tile
    %ow = "tile.window"(%out, %start, %zero, %n, %stride) {axes = "u"} : (memref<1xi8>, i64, i32, i32, i64) -> !window
    %old = "tile.load"(%ow) : (!window) -> !tile
    %scaled = arith.mulf %sums, %gains : !tile
    %new = arith.addf %scaled, %old : !tile
    "tile.store"(%new, %ow) : (!tile, !window) -> ()
    gpu.return
  }
}
