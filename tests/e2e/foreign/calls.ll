@steps = internal addrspace(1) externally_initialized global [2 x ptr] [ptr @triple, ptr @negate]

define internal i32 @triple(i32 %x) noinline {
  %y = mul i32 %x, 3
  ret i32 %y
}

define internal i32 @negate(i32 %x) noinline {
  %y = sub i32 0, %x
  ret i32 %y
}

define internal i32 @fibonacci(i32 %n) noinline {
  %small = icmp ult i32 %n, 2
  br i1 %small, label %done, label %recurse
recurse:
  %n1 = sub i32 %n, 1
  %n2 = sub i32 %n, 2
  %a = call i32 @fibonacci(i32 %n1)
  %b = call i32 @fibonacci(i32 %n2)
  %sum = add i32 %a, %b
  ret i32 %sum
done:
  ret i32 %n
}

define amdgpu_kernel void @calls(ptr addrspace(1) %out) {
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %n = and i32 %thread, 7
  %odd = and i32 %thread, 1
  %entry = getelementptr ptr, ptr addrspace(1) @steps, i32 %odd
  %step = load ptr, ptr addrspace(1) %entry
  %x = call i32 @fibonacci(i32 %n)
  %y = call i32 %step(i32 %x)
  %place = getelementptr i32, ptr addrspace(1) %out, i32 %thread
  store i32 %y, ptr addrspace(1) %place
  ret void
}
