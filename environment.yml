# What ./run installs. It adds Detectron2's CPU or CUDA build to match the machine.
channels: [conda-forge]
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - torchvision
  - setuptools<82  # Detectron2's model_zoo imports pkg_resources
  - pip
