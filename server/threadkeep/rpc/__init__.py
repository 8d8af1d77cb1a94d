"""The RPCs: their handlers, which gRPC and Connect share, and AG-UI JSON as protobuf."""
