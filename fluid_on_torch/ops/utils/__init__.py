"""What several families of kernels share. No op is registered here."""
