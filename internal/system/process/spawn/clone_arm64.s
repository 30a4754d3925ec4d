#include "go_asm.h"
#include "textflag.h"

#define SYS_clone 220
#define SYS_exit_group 94

// func clone(flags uintptr, starting *atomic.Uint32, steps *step) int
TEXT ·clone(SB),NOSPLIT|NOFRAME,$0-32
	MOVD	flags+0(FP), R0
	MOVD	$0, R1 // no stack
	MOVD	$0, R2
	MOVD	$0, R3
	MOVD	starting+8(FP), R4
	MOVD	steps+16(FP), R9
	MOVD	$SYS_clone, R8
	SVC
	CBZ	R0, child
	MOVD	R0, ret+24(FP)
	RET

	// The stack is the parent's, which has gone on. So the child keeps its place in R9.
child:
	MOVD	step_number(R9), R8
	MOVD	(step_args+0)(R9), R0
	MOVD	(step_args+8)(R9), R1
	MOVD	(step_args+16)(R9), R2
	MOVD	(step_args+24)(R9), R3
	MOVD	$0, R4
	SVC
	ADD	$step_result, R9, R10
	STLR	R0, (R10)
	MOVD	step_optional(R9), R10
	ADD	$step__size, R9
	TBZ	$63, R0, child
	CBNZ	R10, child

exit:
	MOVD	$127, R0
	MOVD	$SYS_exit_group, R8
	SVC
	B	exit
