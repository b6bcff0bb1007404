// RUN: wavec opt %s --passes barriers --target gfx950 | FileCheck %s
// RUN: wavec opt %s --passes distribute,simplify --target gfx950 | FileCheck %s --check-prefix=THREAD

// Two iterations' tiles are fetched before the loop, though their origin is a value that it carries.
// CHECK-LABEL: @gemm
// CHECK: "tile.copy"
// A small load runs ahead unasked, and goes before the copies. The barrier ends the iteration.
// CHECK: "tile.load"
// CHECK: "tile.copy"
// CHECK: "tile.wait"() {groups = 1 : i64}
// CHECK-NEXT: "tile.barrier"
// CHECK: scf.for
// CHECK-NOT: tile.barrier
// CHECK: "tile.load"
// CHECK: "tile.copy"
// CHECK: "tile.mma"
// CHECK: "tile.wait"() {groups = 1 : i64}
// CHECK-NEXT: "tile.barrier"
// CHECK: scf.yield
// Two iterations are peeled, with no barrier between them.
// CHECK: "tile.barrier"
// CHECK: "tile.mma"
// CHECK-NOT: tile.barrier
// CHECK: "tile.mma"
// Had the loop fewer, they added zeros to the sums. The count must ignore them.
// CHECK-NOT: arith.select {{.*}} tensor<32x32xf32
// CHECK-COUNT-2: arith.select {{.*}} : i32
// CHECK-NOT: arith.select {{.*}} tensor<32x32xf32

// A loop that stores is not peeled, and what it reads of the same tensor is loaded in place.
// CHECK-LABEL: @stores
// CHECK: "tile.load"({{.*}}prefetch
// CHECK-NOT: tile.load
// CHECK: scf.for
// CHECK: "tile.load"({{.*}}xf32
// CHECK: arith.addf %arg
// CHECK: "tile.load"({{.*}}prefetch
// CHECK: "tile.store"
// CHECK: scf.yield
// CHECK-NOT: tile.store

// An iteration's first reads of LDS follow the barrier of the one before, and its first MFMA waits for none.
// THREAD-LABEL: @gemm
// THREAD: amdgpu.lds_barrier
// THREAD: vector.load {{.*}}wavec.unordered
// THREAD: scf.for
// THREAD-NOT: vector.load {{.*}}wavec.unordered
// THREAD: amdgpu.mfma
// THREAD: amdgpu.lds_barrier
// THREAD: vector.load {{.*}}wavec.unordered
// THREAD: scf.yield
!shared = memref<32x32xbf16, #gpu.address_space<workgroup>>
!window = memref<32x32xbf16>
!sums = tensor<32x32xf32>
gpu.module @kernels {
  gpu.func @gemm(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias},
                 %counts: memref<1xi8> {wavec.type = "int32[u]@16", llvm.noalias},
                 %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %step = arith.constant 32 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> !sums
    %total:3 = scf.for %i = %zero to %n step %one iter_args(%sum = %empty, %count = %zero, %row = %zero)
        -> (!sums, i32, i32) : i32 {
      %w = "tile.window"(%a, %start, %row, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> !window
      %rows = "tile.stage"(%w) : (!window) -> !shared
      %columns = "tile.transpose"(%rows) {order = array<i64: 1, 0>} : (!shared) -> !shared
      %more = "tile.mma"(%rows, %columns, %sum) : (!shared, !shared, !sums) -> !sums
      %c = "tile.window"(%counts, %start, %i, %size, %stride) {axes = "u"}
          : (memref<1xi8>, i64, i32, i32, i64) -> memref<1xi32>
      %loaded = "tile.load"(%c) : (memref<1xi32>) -> tensor<1xi32>
      %item = "tile.item"(%loaded) : (tensor<1xi32>) -> i32
      %counted = arith.addi %count, %item : i32
      %next = arith.addi %row, %step : i32
      scf.yield %more, %counted, %next : !sums, i32, i32
    } {tile.stages = 3}
    %o = "tile.window"(%out, %start, %total#1, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<32x32xf32>
    "tile.store"(%total#0, %o) : (!sums, memref<32x32xf32>) -> ()
    gpu.return
  }

  gpu.func @stores(%a: memref<1xi8> {wavec.type = "float32[u]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[u]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %step = arith.constant 256 : i32
    %size = arith.constant 4096 : i32
    %start = arith.constant 0 : i64
    scf.for %i = %zero to %n step %step : i32 {
      %x = "tile.window"(%a, %start, %i, %size, %start) {axes = "u"}
          : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xf32>
      %y = "tile.window"(%out, %start, %zero, %size, %start) {axes = "u"}
          : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xf32>
      %ahead = "tile.load"(%x) {prefetch} : (memref<256xf32>) -> tensor<256xf32>
      %old = "tile.load"(%y) : (memref<256xf32>) -> tensor<256xf32>
      %new = arith.addf %ahead, %old : tensor<256xf32>
      "tile.store"(%new, %y) : (tensor<256xf32>, memref<256xf32>) -> ()
    } {tile.stages = 2}
    gpu.return
  }
}
