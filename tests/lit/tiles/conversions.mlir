// RUN: wavec opt %s --passes arguments,conversions,barriers | FileCheck %s
// A row that four waves share is summed in each wave, and their four sums meet in LDS.
// The kernel never steps across rows, and never writes its input, so it asks less of its arguments.
// CHECK: gpu.func @kernel({{.*}}llvm.readonly, wavec.type = "float32[au]@16"
// CHECK: "tile.reduce"{{.*}} -> tensor<1x4xf32, "vector() lanes(- - - - - -) waves(1:1 1:2)">
// CHECK-NEXT: "tile.buffer"() {{.*}}offset = 0
// CHECK-NEXT: "tile.write"
// CHECK-NEXT: "tile.barrier"()
// CHECK-NEXT: "tile.read"{{.*}} -> tensor<1x4xf32, "vector() lanes(- - - - - -) waves(- -)">
// CHECK-NEXT: "tile.reduce"
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %row = "tile.window"(%a, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<1x1024xf32>
    %o = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<1x1xf32>
    %values = "tile.load"(%row) : (memref<1x1024xf32>) -> tensor<1x1024xf32>
    %sum = "tile.reduce"(%values) {axis = 1, combine = "arith.addf"} : (tensor<1x1024xf32>) -> tensor<1x1xf32>
    "tile.store"(%sum, %o) : (tensor<1x1xf32>, memref<1x1xf32>) -> ()
    gpu.return
  }
}
