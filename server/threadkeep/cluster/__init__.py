"""This instance among the others: its heartbeat, takeover, and stops that came through them."""
