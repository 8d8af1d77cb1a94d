# The image that you built from the Dockerfile, with its tag. It is required.
image: ""
imagePullSecrets: []

# The name of a Secret that you have made. It is required. Each of its keys becomes a variable:
#   THREADKEEP_DATABASE      mysql://user:password@host:3306/db
#   THREADKEEP_SERVICE_KEY   or another way to authenticate, such as THREADKEEP_JWT_SECRET
#   THREADKEEP_SEAL_KEY      if you use THREADKEEP_FORWARD_HEADER
secret: ""

migration:
  # A Secret whose THREADKEEP_DATABASE may change tables, if the one above may not.
  secret: ""

# Any other options, such as THREADKEEP_AGENT: http://my-agent:8002/
env: {}

replicas: 3
# How long a pod that is told to stop may let its runs finish. A run takes at most `--run-timeout`.
graceSeconds: 3660
resources:
  requests:
    cpu: "1"
    memory: 768Mi

# An agent with its sidecar, which the server then calls. Use it, or copy templates/agent.yaml.
agent:
  enabled: false
  image: ""
  port: 8001
  path: /
  replicas: 2
  # A Secret with the agent's own variables, such as its model's key.
  secret: ""
  resources: {}
