; A little of everything, for tests that damage it.
target triple = "amdgcn-amd-amdhsa"

%pair = type { i32, float }
@tile = internal addrspace(3) global [4 x i32] undef, align 16
@table = addrspace(1) global { [2 x i16], [2 x i8] } { [2 x i16] [i16 1, i16 2], [2 x i8] c"a\00" }
@pointer = addrspace(1) global ptr getelementptr (i8, ptr addrspacecast (ptr addrspace(1) @table to ptr), i64 2)

define internal i32 @"twice as much"(i32 %n) {
  %twice = shl i32 %n, 1
  ret i32 %twice
}

define amdgpu_kernel void @k(ptr addrspace(1) noundef %out, ptr addrspace(4) byref(%pair) align 4 %given) #0 !dbg !1 {
entry:
  %own = alloca %pair, align 4, addrspace(5)
  call void @llvm.memcpy.p5.p4.i64(ptr addrspace(5) align 4 %own, ptr addrspace(4) align 4 %given, i64 8, i1 false)
  %thread = tail call i32 @llvm.amdgcn.workitem.id.x(), !dbg !3
  %slot = getelementptr inbounds [4 x i32], ptr addrspace(3) @tile, i32 0, i32 %thread
  %doubled = call i32 @"twice as much"(i32 %thread) #0
  store volatile i32 %doubled, ptr addrspace(3) %slot, align 4, !dbg !4
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  %whole = load %pair, ptr addrspace(5) %own
  %first = extractvalue %pair %whole, 0
  switch i32 %first, label %done [
    i32 0, label %loop
  ]

loop:  ; preds = %entry, %loop
  %round = phi i32 [ 0, %entry ], [ %next, %loop ]
  %old = atomicrmw add ptr addrspace(3) %slot, i32 1 syncscope("workgroup") monotonic, align 4
  %next = add nsw i32 %round, 1
  %again = icmp ult i32 %next, 3
  br i1 %again, label %loop, label %done

done:
  %swapped = cmpxchg ptr addrspace(3) %slot, i32 -1, i32 0 acq_rel acquire, align 4
  %mine = extractvalue { i32, i1 } %swapped, 0
  %other = call i32 @llvm.amdgcn.update.dpp.i32(i32 0, i32 %mine, i32 27, i32 15, i32 15, i1 false)
  %address = load ptr, ptr addrspace(1) @pointer
  %short = load atomic i16, ptr %address syncscope("agent-one-as") monotonic, align 2
  %number = uitofp i16 %short to float
  %larger = call float @llvm.maxnum.f32(float %number, float 1.500000e+00)
  %two = fptosi float %larger to i32
  %sum = add i32 %other, %two
  %place = getelementptr i32, ptr addrspace(1) %out, i32 %thread
  store i32 %sum, ptr addrspace(1) %place
  ret void
}

attributes #0 = { nounwind "target-cpu"="gfx942" "amdgpu-flat-work-group-size"="1,256" }

!1 = distinct !DISubprogram(name: "k", file: !2, line: 3)
!2 = !DIFile(filename: "k.hip", directory: "/home/ada")
!3 = !DILocation(line: 4, column: 9, scope: !1)
!4 = !DILocation(line: 1, column: 2, scope: !1, inlinedAt: !3)
