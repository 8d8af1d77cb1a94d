apiVersion: v2
name: threadkeep
description: Durable conversations for any AG-UI agent
type: application
version: 0.1.0
# For `preStop.sleep`, and for containers that stop in order.
kubeVersion: ">=1.30.0-0"
