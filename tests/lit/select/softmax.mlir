// RUN: wavec opt %s --target gfx950 --passes select,dead-code | FileCheck %s
// RUN: wavec opt %s --target gfx942 --passes select,dead-code | FileCheck %s --check-prefix=GFX942
// Maxima go three at a time, shuffles fold into what reads them, signs become source modifiers,
// and conversions fill whole registers.
// CHECK: global_load_dwordx4
// CHECK-NEXT: v_max3_f32
// CHECK-NEXT: v_max_f32 %
// CHECK-NEXT: v_max_f32_dpp {{.*}}quad_perm:[1,0,3,2]
// CHECK-NEXT: v_permlane32_swap_b32
// CHECK-NEXT: v_max_f32 %
// CHECK-COUNT-4: v_fma_f32 {{.*}}, -%v
// CHECK-COUNT-4: v_exp_f32
// CHECK-NEXT: v_cvt_pk_bf16_f32
// CHECK-NEXT: v_cvt_pk_bf16_f32
// CHECK-NOT: v_perm
// CHECK: global_store_dwordx2

// GFX942: ds_bpermute_b32
// GFX942-COUNT-4: v_exp_f32
// GFX942-NOT: v_cmp
// GFX942-COUNT-2: v_perm_b32
gpu.module @kernels {
  gpu.func @softmax(%x: memref<64x4xf32>, %out: memref<64x4xbf16>, %scale: f32)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : i32
    %c32 = arith.constant 32 : i32
    %c64 = arith.constant 64 : i32
    %thread = gpu.thread_id x
    %v = vector.load %x[%thread, %c0] : memref<64x4xf32>, vector<4xf32>
    %own = vector.reduction <maxnumf>, %v : vector<4xf32> into f32
    %near, %valid = gpu.shuffle xor %own, %c1, %c64 : f32
    %pair = arith.maxnumf %own, %near : f32
    %far, %also_valid = gpu.shuffle xor %pair, %c32, %c64 : f32
    %peak = arith.maxnumf %pair, %far : f32
    %peaks = vector.broadcast %peak : f32 to vector<4xf32>
    %scales = vector.broadcast %scale : f32 to vector<4xf32>
    %scaled = arith.mulf %v, %scales fastmath<contract> : vector<4xf32>
    %shifted = arith.subf %scaled, %peaks fastmath<contract> : vector<4xf32>
    %weights = math.exp2 %shifted fastmath<afn> : vector<4xf32>
    %narrow = arith.truncf %weights : vector<4xf32> to vector<4xbf16>
    vector.store %narrow, %out[%thread, %c0] : memref<64x4xbf16>, vector<4xbf16>
    gpu.return
  }
}
