// Runs 400,000,004 instructions, and nothing else.
	.global _start
_start:
	ldr	x0, =200000000
1:	subs	x0, x0, #1
	b.ne	1b
	mov	x8, #93		// exit, with the 0 that is left in x0
	svc	#0
