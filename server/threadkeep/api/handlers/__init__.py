"""A handler for each RPC, which gRPC and Connect share."""
