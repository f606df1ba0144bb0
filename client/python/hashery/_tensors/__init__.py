"""From the tensors of users' libraries to the bytes of a request, and back."""
