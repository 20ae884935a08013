add eax , 0 x 1 ; ret
imul eax , eax ; ret
