"""The transports. They hold no logic, and call nothing but `threadkeep.service`."""
