// RUN: wavec opt %s --target gfx942 --passes select,dead-code | FileCheck %s
// Moving whole dwords takes no instruction, and moving halves takes one for each dword.
// CHECK: [%[[A:v[0-9]+]] %[[B:v[0-9]+]] %[[C:v[0-9]+]] %[[D:v[0-9]+]]] = global_load_dwordx4
// CHECK-NEXT: s_mov_b32 0x5040302
// CHECK-NEXT: %[[MIXED:v[0-9]+]] = v_perm_b32 %[[C]], %[[A]],
// CHECK-NEXT: global_store_dwordx3 %v{{[0-9]+}}, [%[[D]] %[[MIXED]] %[[B]]]
gpu.module @kernels {
  gpu.func @shuffles(%x: memref<64x16xi8>) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %thread = gpu.thread_id x
    %bytes = vector.load %x[%thread, %c0] : memref<64x16xi8>, vector<16xi8>
    %halves = vector.bitcast %bytes : vector<16xi8> to vector<8xf16>
    %moved = vector.shuffle %halves, %halves [6, 7, 1, 4, 10, 11] : vector<8xf16>, vector<8xf16>
    %result = vector.bitcast %moved : vector<6xf16> to vector<12xi8>
    vector.store %result, %x[%thread, %c0] : memref<64x16xi8>, vector<12xi8>
    gpu.return
  }
}
