"""What Threadkeep does, apart from how it is asked. `service` puts the parts together."""
