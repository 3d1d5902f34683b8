"""All that touches tinygrad's private parts: the device, the compiler and programs."""
