"""Reading and writing images and videos, and cutting windows out of them on the host."""
