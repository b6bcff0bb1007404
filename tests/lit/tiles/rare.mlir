// RUN: wavec opt %s --passes distribute --target gfx942 | FileCheck %s

// A rare choice on coordinates is guarded by a test of their range, and no lane computes it otherwise.
// CHECK-NOT: arith.cmpi {{.*}} vector
// CHECK-NOT: gpu.ballot
// CHECK: scf.if
// CHECK: arith.cmpi sge, {{.*}} vector
!indices = tensor<256xi32>
gpu.module @kernels {
  gpu.func @kernel(%out: memref<1xi8> {wavec.type = "int32[u]@16"}, %first: i32, %stop: i32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 256 : i32
    %start = arith.constant 0 : i64
    %steps = "tile.iota"() {axis = 0} : () -> !indices
    %firsts = "tile.splat"(%first) : (i32) -> !indices
    %stops = "tile.splat"(%stop) : (i32) -> !indices
    %columns = arith.addi %firsts, %steps : !indices
    %beyond = arith.cmpi sge, %columns, %stops : !indices
    %chosen = arith.select %beyond, %stops, %firsts {tile.rare} : tensor<256xi1>, !indices
    %w = "tile.window"(%out, %start, %zero, %size, %start) {axes = "u"}
        : (memref<1xi8>, i64, i32, i32, i64) -> memref<256xi32>
    "tile.store"(%chosen, %w) : (!indices, memref<256xi32>) -> ()
    gpu.return
  }
}
