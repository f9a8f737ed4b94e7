"""What depends on the hardware: precision, CUDA graphs, and skipping repeats and padding."""
