// Switches from one thread of a block to another, in a few instructions at the caller's own place.
//
// The switch tells the compiler that it overwrites every register, so the compiler saves only the
// values that are still needed. Each inlined copy has its own jump, which the processor can predict.
//
// The switch itself keeps the frame pointer, and Clang's base pointer, rbx or x19. In an over-aligned
// frame that uses `alloca`, Clang relies on that register even if it is told that it is overwritten.

namespace __strex {

// A suspended thread.
struct alignas(32) Thread {
  void *stack, *code, *frame;
  Thread* next;  // The one to run after it.
};

// The thread that runs after this one.
STREX_FN Thread* successor(Thread* thread) {
#if defined(__x86_64__) && !defined(__clang__)
  // It is nearly always the neighbour. A predicted branch lets the processor go there before it has
  // loaded the link. In C++ the compiler would see that both ways give `next`, and drop the branch.
  __asm__ goto("cmp %0, 24(%1); jne %l[elsewhere]" : : "r"(thread + 1), "r"(thread) : "memory", "cc" : elsewhere);
  return thread + 1;
elsewhere: __attribute__((cold));
#endif
  return thread->next;
}

// The two ends of a switch. Each stays in its register, where the thread that continues finds it.
struct Switch { Thread *to, *from; };

// Clang would otherwise free what `alloca` gave before the switch, whose push could then overwrite it.
#ifndef __clang__
#define STREX_USES_STACK
#else
#define STREX_USES_STACK , "+r"(stack_pointer)
#ifdef __x86_64__
register size_t stack_pointer __asm__("rsp");
#else
register size_t stack_pointer __asm__("sp");
#endif
#endif

#ifdef __x86_64__

// A function starts with a return address on its stack. That word stays zero, which ends a backtrace.
constexpr size_t return_address_bytes = 8;

// Suspends `from` and continues `to`. Returns the later switch that continues `from`.
STREX_FN Switch switch_threads(Thread* from, Thread* to) {
  __asm__ volatile(
#ifdef __clang__
      "lea -128(%%rsp), %%rsp; push %%rbx;"  // The function may have variables in the red zone.
#endif
      "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rax, 8(%0); mov %%rbp, 16(%0);"
      "mov (%1), %%rsp; mov 16(%1), %%rbp; jmp *8(%1); 1:"
#ifdef __clang__
      "pop %%rbx; lea 128(%%rsp), %%rsp"
#endif
      : "+S"(from), "+D"(to) STREX_USES_STACK
      :
      : "memory", "cc", "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
#ifndef __clang__
        "rbx",
#endif
#ifdef __APX_F__
        "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27", "r28", "r29",
        "r30", "r31",
#endif
#ifdef __AVX512F__
        "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26",
        "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#endif
        "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)",
        "st(7)");
  return {to, from};
}

#else

constexpr size_t return_address_bytes = 0;

// `hint 36` is `bti j`, which the target of a jump needs under branch protection.
STREX_FN Switch switch_threads(Thread* from, Thread* to) {
  register Thread* x0 __asm__("x0") = to;
  register Thread* x1 __asm__("x1") = from;
  __asm__ volatile(
      "str x19, [sp, -16]!; mov x2, sp; adr x3, 1f; stp x2, x3, [x1]; str x29, [x1, 16];"
      "ldp x2, x16, [x0]; ldr x29, [x0, 16]; mov sp, x2; mov x30, xzr; br x16;"
      "1: hint 36; ldr x19, [sp], 16"
      : "+r"(x0), "+r"(x1) STREX_USES_STACK
      :
      : "memory", "cc", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
        "x15", "x16", "x17", "x18", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
#ifdef __ARM_FEATURE_SVE
        "p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9", "p10", "p11", "p12", "p13", "p14", "p15",
#endif
        "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14",
        "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",
        "v29", "v30", "v31");
  return {x0, x1};
}

#endif

}  // namespace __strex
