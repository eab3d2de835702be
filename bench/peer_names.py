"""What the docs call each of the benchmark's peers, and which of them a row is compared with."""

import re

# The first pattern that matches "workload peer" gives the name.
NAMES = {
    r"gemm/(grouped|lists|fp8|cpu).* torch": "PyTorch",
    r"gemm/argmax.* torch": "cuBLAS, then max",
    r"gemm/.* torch": "cuBLAS",
    r"decoder/.* graph": "Transformers in a CUDA graph",
    r"decoder/.* bf16": "Transformers",
    r"decoder/.* f32": "Transformers in float32",
    r"search/.* torch": "PyTorch product and top-k",
    r"groups/group torch": "PyTorch stable sort",
    r"groups/.*(sum|max) torch": "PyTorch scatter",
    r".* scipy": "SciPy",
    r".* faiss": "FAISS",
    r".* faiss-blas": "FAISS with BLAS",
    r".* torch": "PyTorch",
    r".* torch-f32": "PyTorch in float32",
    r".* torch-folded": "PyTorch, heads as queries",
    r".* torch-bf16": "PyTorch in bf16",
    r".* torch-int4": "PyTorch in int4",
    r".* torch-fp8": "cuBLAS in fp8",
    r".* torch\.whole": "PyTorch, whole rows",
    r".* torch\.topk": "PyTorch, top-k first",
    r".* torch\.(flat-)?median": "PyTorch median",
    r".* torch\.kthvalue": "PyTorch kthvalue",
    r".* torch\.quantile": "PyTorch quantile",
    r".* compiled": "compiled PyTorch",
    r".* segment_reduce": "PyTorch segment_reduce",
    r".* embedding_bag": "PyTorch embedding_bag",
    r".* sparse_mm": "PyTorch sparse.mm",
    r".* efficient": "PyTorch memory-efficient",
    r".* numpy": "NumPy",
    r".* pyg": "PyG",
    r".* triton\..*": "our Triton kernel",
    r".* cub\.batched": "CUB batched",
    r".* cub\.rounds": "our rounds of CUB",
    r".* cub\.per-row": "CUB per row",
    r".* cub\.sort": "CUB sort",
    r".* cub\.radix": "CUB radix sort",
    r".* cub\.segmented": "CUB segmented sort",
    r".* cub\.segmented_radix": "CUB segmented radix sort",
    r".* cusparse": "cuSPARSE",
    r".* cudnn": "cuDNN",
    r".* cudnn-unmasked": "cuDNN, unmasked",
    r".* flash": "FlashAttention-2",
}
UNSORTED_BESIDE_SORTED = r"topk/.*\.value cub\.(batched|rounds|per-row)"


def public_name(workload: str, peer: str) -> str:
    pair = f"{workload} {peer}"
    return next((name for pattern, name in NAMES.items() if re.fullmatch(pattern, pair)), peer)


def does_the_same_job(workload: str, peer: str) -> bool:
    return not re.fullmatch(UNSORTED_BESIDE_SORTED, f"{workload} {peer}")
