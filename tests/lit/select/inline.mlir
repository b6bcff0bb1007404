// RUN: wavec opt %s --passes inline | FileCheck %s
// CHECK: gpu.func @fourfold
// CHECK-NEXT: %[[THREAD:.*]] = gpu.thread_id x
// CHECK-NEXT: %[[TWO:.*]] = arith.addi %[[THREAD]], %[[THREAD]]
// CHECK-NEXT: %[[FOUR:.*]] = arith.addi %[[TWO]], %[[TWO]]
// CHECK-NEXT: memref.store %[[FOUR]]
gpu.module @kernels {
  func.func @twice(%x: index) -> index {
    %sum = arith.addi %x, %x : index
    return %sum : index
  }
  func.func @twice_twice(%x: index) -> index {
    %two = func.call @twice(%x) : (index) -> index
    %four = func.call @twice(%two) : (index) -> index
    return %four : index
  }
  gpu.func @fourfold(%out: memref<64xindex>) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %thread = gpu.thread_id x
    %four = func.call @twice_twice(%thread) : (index) -> index
    memref.store %four, %out[%thread] : memref<64xindex>
    gpu.return
  }
}
