// RUN: wavec opt %s --target gfx942 --passes lower-affine,select,dead-code | FileCheck %s
!buffer = memref<?xf32, #amdgpu.address_space<fat_raw_buffer>>
!lds = memref<4096xf32, #gpu.address_space<workgroup>>
gpu.module @kernels {
  gpu.func @addresses(%x: memref<8x4096xf32>, %y: memref<?xf32>, %bytes: i32) workgroup(%lds: !lds)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %thread = gpu.thread_id x
    %block = gpu.block_id x upper_bound 8
    %i = affine.apply affine_map<(t) -> (t + 100)>(%thread)

    // The workgroup's part goes to the scalar base, and the constant to the immediate.
    // CHECK: s_addc_u32
    // CHECK: %[[LANE:v[0-9]+]] = v_lshlrev_b32 2,
    // CHECK-NEXT: global_load_dword %[[LANE]], [%s{{.*}}] "offset:400"
    %v = memref.load %x[%block, %i] : memref<8x4096xf32>

    // Bits that a swizzle cannot reach are added, so they fit the immediate too.
    // CHECK-NEXT: v_xor_b32 1,
    // CHECK-NEXT: v_lshlrev_b32 2,
    // CHECK-NEXT: ds_write_b32 {{.*}} "offset:4096"
    %c1025 = arith.constant 1025 : index
    %swizzled = arith.xori %thread, %c1025 : index
    memref.store %v, %lds[%swizzled] : !lds

    // An access that may be out of bounds keeps the scalar offset at zero: chips check it differently.
    // CHECK: v_lshl_add_u32
    // CHECK: buffer_store_dword {{.*}}], 0 "offen offset:400"
    %size = arith.extui %bytes : i32 to i64
    %unknown = amdgpu.fat_raw_buffer_cast %y validBytes(%size) : memref<?xf32> to !buffer
    %j = affine.apply affine_map<(i, b) -> (i + b * 256)>(%i, %block)
    memref.store %v, %unknown[%j] : !buffer

    // One that is sure to be in bounds uses it.
    // CHECK: buffer_store_dword %v{{[0-9]+}}, %[[LANE]], [{{.*}}], %s{{[0-9]+}} "offen offset:400"
    %large = arith.constant 65536 : i64
    %known = amdgpu.fat_raw_buffer_cast %y validBytes(%large) : memref<?xf32> to !buffer
    memref.store %v, %known[%j] : !buffer
    gpu.return
  }
}
