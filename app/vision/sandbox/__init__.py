"""A subprocess with a timeout and a memory limit, for formats whose headers do not bound the cost of decoding.

`client` runs in the calling process. The other modules import neither NumPy nor OpenCV, so that the sandbox starts
quickly and stays small.
"""
