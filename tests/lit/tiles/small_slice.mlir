// RUN: wavec opt %s --passes conversions | FileCheck %s
// Every thread needs this one element. Only the rows around it go through LDS, and no thread reads more.
// CHECK: "tile.slice"{{.*}}start = array<i64: 64, 0>{{.*}} -> tensor<8x128xf32
// CHECK-NEXT: "tile.share"
// CHECK-NEXT: "tile.slice"{{.*}}start = array<i64: 6, 3>{{.*}} -> memref<1x1xf32
// CHECK-NEXT: "tile.read"
// CHECK-NOT: "tile.share"
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias})
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %whole = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<256x128xf32>
    %corner = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<1x1xf32>
    %tile = "tile.load"(%whole) : (memref<256x128xf32>) -> tensor<256x128xf32>
    %one = "tile.slice"(%tile) {start = array<i64: 70, 3>} : (tensor<256x128xf32>) -> tensor<1x1xf32>
    "tile.store"(%one, %corner) : (tensor<1x1xf32>, memref<1x1xf32>) -> ()
    gpu.return
  }
}
