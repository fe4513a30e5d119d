"""Importing this module loads every kernel, so that a fork server's children need not."""

from eigenstream.runtime.precompilation import compile_kernels

compile_kernels()
