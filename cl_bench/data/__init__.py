"""Files to tensors. Knows nothing of how tasks are made."""

from cl_bench.data.adult import adult
from cl_bench.data.arrays import from_arrays, npz
from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.image_folder import image_folder
from cl_bench.data.mlxtend_digits import mnist_5k
from cl_bench.data.sources import MemoryMap, Source
from cl_bench.data.synthetic import blobs, two_groups
from cl_bench.data.table import table
from cl_bench.data.torch_datasets import from_torch
from cl_bench.data.torchvision_sets import cifar10, cifar100, fashion_mnist, mnist

__all__ = [
    "Dataset",
    "MemoryMap",
    "Source",
    "Split",
    "adult",
    "blobs",
    "cifar10",
    "cifar100",
    "fashion_mnist",
    "from_arrays",
    "from_torch",
    "image_folder",
    "mnist",
    "mnist_5k",
    "npz",
    "table",
    "two_groups",
]
