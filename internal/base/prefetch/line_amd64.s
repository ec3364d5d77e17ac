#include "textflag.h"

TEXT ·line(SB), NOSPLIT, $0-8
	MOVQ       p+0(FP), AX
	PREFETCHT0 (AX)
	RET

TEXT ·threeLines(SB), NOSPLIT, $0-8
	MOVQ       p+0(FP), AX
	PREFETCHT0 (AX)
	PREFETCHT0 64(AX)
	PREFETCHT0 128(AX)
	RET

TEXT ·lines(SB), NOSPLIT, $0-24
	MOVQ addresses_base+0(FP), SI
	MOVQ addresses_len+8(FP), CX
	JMP  test

next:
	MOVQ       (SI), AX
	PREFETCHT1 (AX)
	ADDQ       $8, SI

test:
	SUBQ $1, CX
	JGE  next
	RET
