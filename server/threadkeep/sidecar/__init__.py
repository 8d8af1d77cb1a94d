"""`threadkeep sidecar`: holds an agent's connections, so that its runs outlive any instance."""
