"""What a pool keeps in its folder and in the kernel: the pipe, the numbers, the rows and the names."""
