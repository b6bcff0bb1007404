// RUN: wavec opt %s --passes layouts --target gfx950 | FileCheck %s
// One MMA's result feeds the next from registers: its lanes and waves stay as they are.
// CHECK: "tile.mma"{{.*}} -> tensor<128x32xf32, "vector(1:1 1:2 1:8 1:16) lanes(0:1 0:2 0:4 0:8 0:16 1:4) waves(0:32 0:64)">
// CHECK: "tile.convert"{{.*}} -> tensor<128x32xbf16, "vector(1:1 1:2 1:8) lanes(0:1 0:2 0:4 0:8 0:16 1:4) waves(0:32 0:64)">
// CHECK: "tile.mma"{{.*}} {depth = 8 : i64, k_lanes = array<i64: 4>}
!shared = memref<32x32xbf16, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %q = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<128x32xbf16>
    %k = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<32x32xbf16>
    %o = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<128x32xf32>
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> tensor<128x32xf32>
    %queries = "tile.load"(%q) : (memref<128x32xbf16>) -> tensor<128x32xbf16>
    %keys = "tile.stage"(%k) : (memref<32x32xbf16>) -> !shared
    %first = "tile.mma"(%queries, %keys, %empty) : (tensor<128x32xbf16>, !shared, tensor<128x32xf32>) -> tensor<128x32xf32>
    %narrow = arith.truncf %first : tensor<128x32xf32> to tensor<128x32xbf16>
    %second = "tile.mma"(%narrow, %keys, %empty) : (tensor<128x32xbf16>, !shared, tensor<128x32xf32>) -> tensor<128x32xf32>
    "tile.store"(%second, %o) : (tensor<128x32xf32>, memref<128x32xf32>) -> ()
    gpu.return
  }
}
