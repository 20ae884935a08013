add eax , 0x1 ; ret
imul eax , eax ; ret
