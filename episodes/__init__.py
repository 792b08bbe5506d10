"""Images in, episodes out. This package knows no model.

Reading, checking and packing need only NumPy and Pillow; `augment`, `loader` and `torch_data` import torch.
"""
