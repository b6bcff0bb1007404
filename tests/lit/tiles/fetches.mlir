// RUN: wavec opt %s --passes fetches,stages --target gfx942 | FileCheck %s --check-prefixes=CHECK,GFX942
// RUN: wavec opt %s --passes fetches,stages --target gfx950 | FileCheck %s --check-prefixes=CHECK,GFX950
// Waves share this operand, so it goes through LDS. The plain loop is pipelined as deep as costs no workgroup.
// CHECK: [[TILE:%.*]] = "tile.stage"
// CHECK-NOT: "tile.read"
// CHECK: "tile.mma"([[TILE]]
// GFX942: tile.stages = 1
// GFX950: tile.stages = 3
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "float16[ru]@16", llvm.noalias})
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 64 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %zeros = "tile.splat"(%nothing) : (f32) -> tensor<128x128xf32>
    %total = scf.for %k = %zero to %size step %step iter_args(%sum = %zeros) -> tensor<128x128xf32> : i32 {
      %window = "tile.window"(%a, %start, %zero, %k, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<128x64xf16>
      %left = "tile.load"(%window) : (memref<128x64xf16>) -> tensor<128x64xf16>
      %right = "tile.transpose"(%left) {order = array<i64: 1, 0>} : (tensor<128x64xf16>) -> tensor<64x128xf16>
      %more = "tile.mma"(%left, %right, %sum)
          : (tensor<128x64xf16>, tensor<64x128xf16>, tensor<128x128xf32>) -> tensor<128x128xf32>
      scf.yield %more : tensor<128x128xf32>
    }
    gpu.return
  }
}
