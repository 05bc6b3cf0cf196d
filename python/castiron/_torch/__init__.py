"""What needs PyTorch: the backend of torch.compile, and the export of a module."""
