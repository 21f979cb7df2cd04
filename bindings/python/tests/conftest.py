import os

# Any other way to look for a GPU would make CUDA useless in a forked rank.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
