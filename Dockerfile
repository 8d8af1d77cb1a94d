FROM node:26-slim AS chat
WORKDIR /chat/clients/web
COPY clients/typescript ../typescript
COPY clients/web .
RUN npm ci --no-audit --no-fund
RUN npm run build

FROM python:3.14-slim
WORKDIR /src
COPY pyproject.toml hatch_build.py constraints.txt README.md ./
COPY server server
COPY clients/python clients/python
COPY --from=chat /chat/server/threadkeep/api/http/chat server/threadkeep/api/http/chat
RUN THREADKEEP_BUILD_CHAT=never pip install --no-cache-dir --constraint constraints.txt ".[otel]"

COPY --chown=10001:10001 deploy/data /data
USER 10001
WORKDIR /data
# With these addresses the server refuses to start until it is told how callers authenticate.
ENV THREADKEEP_HTTP=0.0.0.0:8080 THREADKEEP_GRPC=0.0.0.0:50051 THREADKEEP_DATA_DIR=/data
EXPOSE 8080 50051
CMD ["threadkeep", "serve"]
