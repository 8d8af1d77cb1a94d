"""HTTP: AG-UI over Server-Sent Events, and the RPCs over Connect."""
