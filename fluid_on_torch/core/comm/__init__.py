"""Other processes of the same job: who they are, and how tensors reach them. All of it is torch.distributed."""
