// RUN: wavec opt %s --passes pipeline --target gfx950 | FileCheck %s
// RUN: wavec opt %s --passes distribute --target gfx950 | FileCheck %s --check-prefix=THREAD

// The codes keep their registers until the MMA, so the next ones are loaded after it.
// CHECK: scf.for
// CHECK: arith.scaling_extf
// CHECK-NOT: -> tensor<32x128xf4E2M1FN
// CHECK: "tile.mma"
// CHECK: "tile.load"({{.*}} -> tensor<32x128xf4E2M1FN

// Codes are widened just before their MFMAs, and the steps along K that one load serves run together.
// THREAD: scf.for
// THREAD: arith.scaling_extf
// THREAD: %[[SUM:.*]] = amdgpu.mfma
// THREAD-NOT: amdgpu.mfma
// THREAD: arith.scaling_extf
// THREAD: amdgpu.mfma {{.*}} + %[[SUM]]
!codes = tensor<32x128xf4E2M1FN>
!sums = tensor<16x32xf32>
gpu.module @kernels {
  gpu.func @kernel(%x: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias},
                   %w: memref<1xi8> {wavec.type = "uint8[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %byte: i8, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 128 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> !sums
    %bytes = "tile.splat"(%byte) : (i8) -> tensor<32x128xi8>
    %scales = arith.bitcast %bytes : tensor<32x128xi8> to tensor<32x128xf8E8M0FNU>
    %left = "tile.window"(%x, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<16x128xbf16>
    %rows = "tile.load"(%left) : (memref<16x128xbf16>) -> tensor<16x128xbf16>
    %total = scf.for %k = %zero to %n step %step iter_args(%sum = %empty) -> !sums : i32 {
      %right = "tile.window"(%w, %start, %k, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<32x128xf4E2M1FN>
      %codes = "tile.load"(%right) {prefetch} : (memref<32x128xf4E2M1FN>) -> !codes
      %wide = arith.scaling_extf %codes, %scales : !codes, tensor<32x128xf8E8M0FNU> to tensor<32x128xbf16>
      %columns = "tile.transpose"(%wide) {order = array<i64: 1, 0>} : (tensor<32x128xbf16>) -> tensor<128x32xbf16>
      %more = "tile.mma"(%rows, %columns, %sum) {instruction = 16}
          : (tensor<16x128xbf16>, tensor<128x32xbf16>, !sums) -> !sums
      scf.yield %more : !sums
    } {tile.stages = 2}
    %result = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<16x32xf32>
    "tile.store"(%total, %result) : (!sums, memref<16x32xf32>) -> ()
    gpu.return
  }
}
