"""The operations, in one module for each of the C library's headers.

An operation's function checks what C cannot, allocates the outputs that its `*_outputs` rule
describes, and passes the fields of its C struct by name. It reaches arrays only through a
`Framework`. A module that needs PyTorch itself, such as a gradient, is imported when first used.
"""
