// RUN: wavec opt %s --passes softmax --target gfx942 | FileCheck %s

// The maximum is taken of the unscaled scores, and the scale joins the subtraction.
// CHECK: [[SCORES:%[0-9]+]] = "tile.mma"
// CHECK: [[MAX:%[0-9]+]] = "tile.reduce"([[SCORES]])
// CHECK: arith.mulf [[MAX]]
// CHECK: math.fma
!square = tensor<32x32xf32>
gpu.module @kernels {
  gpu.func @kernel(%x: f32) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %quarter = arith.constant 0.25 : f32
    %xs = "tile.splat"(%x) : (f32) -> !square
    %scale = "tile.splat"(%quarter) : (f32) -> !square
    %product = "tile.mma"(%xs, %xs, %xs) : (!square, !square, !square) -> !square
    %scores = arith.mulf %scale, %product fastmath<contract> : !square
    %max = "tile.reduce"(%scores) {axis = 1, combine = "arith.maxnumf"} : (!square) -> tensor<32x1xf32>
    %spread = "tile.broadcast"(%max) : (tensor<32x1xf32>) -> !square
    %shifted = arith.subf %scores, %spread fastmath<contract> : !square
    gpu.return
  }
}
