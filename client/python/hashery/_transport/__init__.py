"""The two ways to a server: gRPC, and the same-host channel with its staging buffers."""
