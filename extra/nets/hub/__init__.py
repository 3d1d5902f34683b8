"""Pretrained models, from the Hugging Face hub or from a folder. Only JSON and safetensors are read."""
