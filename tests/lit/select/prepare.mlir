// RUN: wavec opt %s --passes unwrap-dispatches,inline,lower-affine,simplify | FileCheck %s
// IREE's wrapper becomes a kernel, and its host code goes. Older generic syntax is read too.
// CHECK-NOT: stream.
// CHECK: gpu.func @fill(%[[POINTER:.*]]: memref<1xi8> {wavec.type = "void*"}, %{{.*}}: index) kernel
// CHECK-SAME: known_block_size = array<i32: 128, 2, 1>
// CHECK: "wavec.binding"(%[[POINTER]]
// CHECK: gpu.thread_id x
// CHECK-NOT: affine.
// CHECK: arith.muli
// CHECK: memref.store
// CHECK-NOT: @host
#translation = #iree_codegen.translation_info<pipeline = None workgroup_size = [128, 2, 1] subgroup_size = 64>
stream.executable private @fill {
  builtin.module {
    func.func @fill(%binding: !stream.binding, %n: index) attributes {translation_info = #translation} {
      %c0 = arith.constant 0 : index
      %out = stream.binding.subspan %binding[%c0] : !stream.binding -> memref<384xindex>
      %thread = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
      %i = affine.apply affine_map<(t) -> (t * 3)>(%thread)
      memref.store %n, %out[%i] : memref<384xindex>
      return
    }
  }
}
func.func @host() {
  return
}
