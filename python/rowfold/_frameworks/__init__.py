"""What rowfold knows about NumPy, CuPy, PyTorch and PyTorch Geometric.

No module here imports an operation.
"""
