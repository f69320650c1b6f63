// Hides AVX-512 and VNNI from a process, so that its libraries pick the kernels of a CPU with AVX2 alone.
// It needs x86-64 Linux with `cpuid_fault` in /proc/cpuinfo.
//
//     gcc -O2 -shared -fPIC benchmarks/avx2_only.c -o avx2_only.so
//     LD_PRELOAD=$PWD/avx2_only.so python benchmarks/speed.py $DATA --only embed
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (*(unsigned short *)registers[REG_RIP] != 0xa20f) {  // Not CPUID, so the fault is a real one.
        signal(SIGSEGV, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) b &= ~0xdc230000u, c &= ~0x5f42u, d &= ~0x3c0010cu;  // AVX-512, GFNI, VAES and AMX
    if (leaf == 7 && part == 1) a = d = 0;                                           // AVX-VNNI, bfloat16 and AVX10
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0)) abort();
}
