# What ./run installs. It adds Detectron2's CPU or CUDA build to match the machine, and that build decides on PyTorch.
channels: [conda-forge]
dependencies:
  - python>=3.13,<3.15  # The newest for which Detectron2 is on offer. It has no build for 3.15.
  - detectron2=0.6
  - torchvision
  - setuptools<82  # Detectron2's model_zoo imports pkg_resources
  - pip
