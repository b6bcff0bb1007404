// RUN: wavec opt %s --target gfx90a --passes select,dead-code | FileCheck %s
gpu.module @kernels {
  gpu.func @branches(%x: memref<128xindex>, %count: memref<i64>, %n: index)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %thread = gpu.thread_id x

    // A short divergent branch becomes a masked access.
    // CHECK-NOT: s_cbranch
    // CHECK: global_store_dwordx2.masked
    %inside = arith.cmpi ult, %thread, %n : index
    scf.if %inside {
      memref.store %n, %x[%thread] : memref<128xindex>
    }

    // A wave's number is uniform, though it comes from the thread's.
    // CHECK: v_readfirstlane_b32
    // CHECK-NOT: saveexec
    // CHECK: s_cbranch_scc1
    // CHECK: s_setprio 1
    %c64 = arith.constant 64 : index
    %wave = arith.divui %thread, %c64 : index
    %chosen = arith.cmpi eq, %wave, %n : index
    scf.if %chosen {
      rocdl.s.setprio 1
    }

    // Any other branch narrows EXEC, is skipped if no lane is left, and merges once EXEC is back.
    // CHECK: s_and_saveexec_b64
    // CHECK-NEXT: s_cbranch_execz
    // CHECK: global_atomic_add_x2.return
    // CHECK: exec = s_mov_b64
    // CHECK: v_cndmask_b32
    %old = scf.if %inside -> index {
      %one = arith.constant 1 : i64
      %before = memref.atomic_rmw addi %one, %count[] : (i64, memref<i64>) -> i64
      %ticket = arith.index_cast %before : i64 to index
      scf.yield %ticket : index
    } else {
      scf.yield %n : index
    }
    memref.store %old, %x[%thread] : memref<128xindex>
    gpu.return
  }
}
