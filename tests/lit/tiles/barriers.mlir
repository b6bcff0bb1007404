// RUN: wavec opt %s --passes lds,barriers | FileCheck %s
// The second buffer takes the first one's place, so its write waits for the first one's readers.
// CHECK: "tile.buffer"() {{.*}}offset = 0
// CHECK: "tile.read"
// CHECK-NEXT: "tile.buffer"() {{.*}}offset = 0
// CHECK-NEXT: "tile.barrier"() :
// CHECK-NEXT: "tile.write"
// Other threads may read what this one has stored.
// CHECK: "tile.store"
// CHECK-NEXT: "tile.barrier"() {memory = "global"}
// CHECK-NEXT: "tile.load"
!shared = memref<64x64xf32, #gpu.address_space<workgroup>>
!tile = tensor<64x64xf32>
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %w = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<64x64xf32>
    %o = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<64x64xf32>
    %loaded = "tile.load"(%w) : (memref<64x64xf32>) -> !tile
    %first = "tile.share"(%loaded) : (!tile) -> !shared
    %once = "tile.read"(%first) : (!shared) -> !tile
    %second = "tile.share"(%once) : (!tile) -> !shared
    %twice = "tile.read"(%second) : (!shared) -> !tile
    "tile.store"(%twice, %o) : (!tile, memref<64x64xf32>) -> ()
    %back = "tile.load"(%o) : (memref<64x64xf32>) -> !tile
    "tile.store"(%back, %w) : (!tile, memref<64x64xf32>) -> ()
    gpu.return
  }
}
