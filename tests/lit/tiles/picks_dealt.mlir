// RUN: wavec opt %s --passes picks | FileCheck %s
// Sixteen lanes want the same eight picks. Each loads one, and they pass them on without LDS.
// CHECK: [[DEALT:%.*]] = "tile.load"{{.*}} -> tensor<128x1xi32, "vector() lanes(0:16 0:32 0:64 - 0:1 0:2) waves(0:4 0:8)">
// CHECK-NOT: "tile.share"
// CHECK: [[PICKS:%.*]] = "tile.convert"([[DEALT]])
// CHECK: "tile.window"({{.*}}, [[PICKS]])
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "int32[ru]@16", llvm.noalias})
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %always = arith.constant true
    %zero = arith.constant 0 : i32
    %count = arith.constant 128 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %column = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<128x1xi32>
    %picks = "tile.load"(%column) : (memref<128x1xi32>) -> tensor<128x1xi32>
    %rows = "tile.window"(%a, %start, %zero, %zero, %count, %size, %stride, %stride, %always, %picks) {axes = "iu"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64, i1, tensor<128x1xi32>) -> memref<128x64xi32>
    %block = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<128x64xi32>
    %tile = "tile.load"(%rows) : (memref<128x64xi32>) -> tensor<128x64xi32>
    "tile.store"(%tile, %block) : (tensor<128x64xi32>, memref<128x64xi32>) -> ()
    gpu.return
  }
}
