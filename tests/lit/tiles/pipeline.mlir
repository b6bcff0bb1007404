// RUN: wavec opt %s --passes buffers --target gfx950 | FileCheck %s --check-prefix=BUFFERS
// RUN: wavec opt %s --passes barriers --target gfx950 | FileCheck %s --check-prefix=DIRECT
// RUN: wavec opt %s --passes pipeline,lds,barriers --target gfx942 | FileCheck %s --check-prefix=STAGED
// RUN: sed "s/stages = 2}/stages = 1}/" %s > %t.mlir
// RUN: wavec opt %t.mlir --passes barriers --target gfx942 | FileCheck %s --check-prefix=LONE
// RUN: wavec opt %s --passes distribute,simplify --target gfx950 | FileCheck %s --check-prefix=THREAD

// Eight lanes load each cache line.
// BUFFERS: "tile.stage"{{.*}}loader = "vector(1:1 1:2 1:4) lanes(1:8 1:16 1:32

// DIRECT: "tile.buffer"() {{.*}}slots = 2
// DIRECT: "tile.copy"
// DIRECT: scf.for
// DIRECT: "tile.wait"() {groups = 0 : i64}
// DIRECT-NEXT: "tile.barrier"()
// DIRECT-NOT: tile.barrier
// DIRECT: "tile.copy"
// DIRECT-NOT: tile.barrier
// DIRECT: "tile.mma"
// DIRECT: scf.yield
// The last iteration stands after the loop, and fetches nothing.
// DIRECT: "tile.barrier"()
// DIRECT-NOT: tile.copy
// DIRECT: "tile.mma"
// DIRECT: "tile.wait"() {groups = 0 : i64}

// With no wide loads into LDS, registers are the first stage.
// STAGED: "tile.load"
// STAGED: "tile.write"
// STAGED: "tile.load"
// STAGED: "tile.barrier"()
// STAGED: scf.for
// STAGED: "tile.write"
// STAGED: "tile.load"
// STAGED-NOT: tile.barrier
// STAGED: "tile.mma"
// STAGED: "tile.barrier"()
// STAGED-NEXT: scf.yield

// With one stage, an iteration refills its lone slot once it has read it.
// LONE: "tile.buffer"() {{.*}}slots = 1
// LONE: scf.for
// LONE: "tile.load"
// LONE: "tile.mma"
// LONE: "tile.barrier"()
// LONE: "tile.write"
// LONE: scf.yield

// An iteration's last MFMAs wait until the next one's barrier has passed.
// THREAD-NOT: tile.
// THREAD: scf.for
// THREAD: rocdl.wait.asyncmark 0
// THREAD-NEXT: amdgpu.lds_barrier
// THREAD-NEXT: amdgpu.mfma 32x32x16
// THREAD: amdgpu.gather_to_lds async
// THREAD: scf.yield
// THREAD: amdgpu.mfma 32x32x16
!shared = memref<64x64xbf16, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @kernel(%a: memref<1xi8> {wavec.type = "bfloat16[ru]@16", llvm.noalias},
                   %out: memref<1xi8> {wavec.type = "float32[ru]@16", llvm.noalias}, %n: i32)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %zero = arith.constant 0 : i32
    %size = arith.constant 1024 : i32
    %start = arith.constant 0 : i64
    %stride = arith.constant 4096 : i64
    %o = "tile.window"(%out, %start, %zero, %zero, %size, %size, %stride, %stride) {axes = "ru"}
        : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<64x64xf32>
    %step = arith.constant 64 : i32
    %nothing = arith.constant 0.0 : f32
    %empty = "tile.splat"(%nothing) : (f32) -> tensor<64x64xf32>
    %total = scf.for %row = %zero to %n step %step iter_args(%sum = %empty) -> tensor<64x64xf32> : i32 {
      %w = "tile.window"(%a, %start, %row, %zero, %size, %size, %stride, %stride) {axes = "ru"}
          : (memref<1xi8>, i64, i32, i32, i32, i32, i64, i64) -> memref<64x64xbf16>
      %rows = "tile.stage"(%w) : (memref<64x64xbf16>) -> !shared
      %columns = "tile.transpose"(%rows) {order = array<i64: 1, 0>} : (!shared) -> !shared
      %more = "tile.mma"(%rows, %columns, %sum) : (!shared, !shared, tensor<64x64xf32>) -> tensor<64x64xf32>
      scf.yield %more : tensor<64x64xf32>
    } {tile.stages = 2}
    "tile.store"(%total, %o) : (tensor<64x64xf32>, memref<64x64xf32>) -> ()
    gpu.return
  }
}
