"""Our top-level names are taken: `datasets` by Hugging Face, and `extra` by tinygrad's checkout.

So the wheel puts all three folders under `tinyfeed/`, where they overwrite nothing, and `tinyfeed.pth` adds that
folder to the end of `sys.path`, where it hides nothing.
"""

import runpy
from pathlib import Path

from setuptools import find_namespace_packages, setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel

FOLDERS = ["datasets", "extra", "examples"]
TORCH = "torch==2.13.0"  # the yardstick of the tests and of the figures in the docs
# NVRTC, and the headers for half precision. 12.8 is the first for sm_120, and 13 needs a newer driver and card.
NVRTC = [f"nvidia-cuda-{part}-cu12>=12.8; sys_platform == 'linux'" for part in ("nvrtc", "runtime")]


class BuildWithPath(build_py):
    def run(self):
        super().run()
        if not self.editable_mode:
            Path(self.build_lib, "tinyfeed.pth").write_text("tinyfeed\n")


class EditableByPath(editable_wheel):
    """A flat layout makes setuptools add the clone itself to the end of `sys.path`; its `tinyfeed` does the rest."""

    def finalize_options(self):
        self.distribution.packages, self.distribution.package_dir = [], {"": "."}
        super().finalize_options()


setup(
    name="tinyfeed",
    version=runpy.run_path("extra/system/version.py")["VERSION"],
    description="Datasets, a loader and fast training for tinygrad",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=["tinyfeed"]
    + [
        f"tinyfeed.{name}"
        for name in find_namespace_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])
        if "__pycache__" not in name
    ],
    package_dir={"tinyfeed": "tinyfeed"} | {f"tinyfeed.{folder}": folder for folder in FOLDERS},
    package_data={"": ["*.c", "*.h", "*.npz", "LICENSE", "py.typed"]},
    install_requires=[
        "tinygrad>=0.12,<0.15",
        "numpy>=2",
        "tqdm>=4.60",
        "Pillow>=11.3",
        "imagecodecs>=2024.12.30",
        "filelock>=4",
        "platformdirs",
        "certifi",
        "urllib3>=2.2",
        "chardet>=7.8",
        "huggingface_hub>=1.22",
        "safetensors>=0.4",
        "ziglang>=0.13; sys_platform != 'darwin'",
    ],
    extras_require={
        "heic": ["pillow-heif>=1.1"],
        "parquet": ["pyarrow>=17"],
        "onnx": ["onnx>=1.18"],
        "tensorboard": ["tensorboardX>=2.6.4"],
        "tokenizers": ["tokenizers>=0.22.1"],
        "cuda": [*NVRTC, "triton>=3.6; sys_platform == 'linux'"],
        "mpi": ["mpi4py>=4.1", "mpich"],
        "bench": [TORCH, "psutil", "matplotlib", "requests"],
        "test": [
            "pytest",
            "pytest-xdist",
            TORCH,
            "pillow-heif",
            "mpi4py>=4.1",
            "mpich",
            "trustme",
            "pyarrow",
            "onnx",
            "onnxruntime",
            "transformers>=5",
            "tokenizers>=0.22.1",
            "tensorboardX",
            "mypy",
            "scikit-learn",
            "ipykernel",
            "nbclient",
            "setuptools>=70.1",
            *NVRTC,
            "psutil",
        ],
        "lint": ["ruff", "mypy", "types-tqdm"],
    },
    entry_points={"console_scripts": ["tinyfeed = tinyfeed.examples.cli:main"]},
    cmdclass={"build_py": BuildWithPath, "editable_wheel": EditableByPath},
)
