"""Serving Vitis AI xmodel files: on a DPU, or bit-exactly on the CPU."""
