#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 56
#define SYS_exit_group 231

// func clone(flags uintptr, starting *atomic.Uint32, steps *step) int
TEXT ·clone(SB),NOSPLIT|NOFRAME,$0-32
	MOVQ	flags+0(FP), DI
	MOVQ	$0, SI // no stack
	MOVQ	$0, DX
	MOVQ	starting+8(FP), R10
	MOVQ	$0, R8
	MOVQ	$0, R9
	MOVQ	steps+16(FP), BX
	MOVQ	$SYS_clone, AX
	SYSCALL
	TESTQ	AX, AX
	JEQ	child
	MOVQ	AX, ret+24(FP)
	RET

	// The stack is the parent's, which has gone on. So the child keeps its place in BX.
child:
	MOVQ	step_number(BX), AX
	MOVQ	(step_args+0)(BX), DI
	MOVQ	(step_args+8)(BX), SI
	MOVQ	(step_args+16)(BX), DX
	MOVQ	(step_args+24)(BX), R10
	SYSCALL
	MOVQ	AX, step_result(BX)
	MOVQ	step_optional(BX), CX
	ADDQ	$step__size, BX
	TESTQ	AX, AX
	JGE	child
	TESTQ	CX, CX
	JNE	child

exit:
	MOVQ	$127, DI
	MOVQ	$SYS_exit_group, AX
	SYSCALL
	JMP	exit
