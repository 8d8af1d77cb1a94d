# Threadkeep on MySQL, reachable from this machine only. Set MYSQL_PASSWORD (letters and digits)
# and THREADKEEP_SERVICE_KEY, then run `docker compose up`.
#
# With your own agent, also set AGENT_URL and THREADKEEP_AGENT=http://sidecar:8002/, and run
# `docker compose --profile sidecar up`. Its runs then outlive a restart of `threadkeep`.
services:
  threadkeep:
    build: .
    environment:
      THREADKEEP_DATABASE: mysql://threadkeep:${MYSQL_PASSWORD:?}@mysql:3306/threadkeep
      THREADKEEP_SERVICE_KEY: ${THREADKEEP_SERVICE_KEY:?}
      THREADKEEP_AGENT: ${THREADKEEP_AGENT:-}
      THREADKEEP_SEAL_KEY: ${THREADKEEP_SEAL_KEY:-}
      THREADKEEP_LOG_FORMAT: json
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:50051:50051
    volumes:
      - spool:/data
    depends_on:
      mysql:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 5s
    # Alone it takes at most 13 s. Beside other instances, it waits for its runs.
    stop_grace_period: 65m
    restart: unless-stopped

  sidecar:
    profiles: [sidecar]
    build: .
    command: [threadkeep, sidecar]
    environment:
      THREADKEEP_SIDECAR_AGENT: ${AGENT_URL:-}
      THREADKEEP_SIDECAR_LISTEN: 0.0.0.0:8002
      THREADKEEP_SIDECAR_SERVER: threadkeep:50051
      THREADKEEP_SIDECAR_LOG_FORMAT: json
    stop_grace_period: 65m
    restart: unless-stopped

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: threadkeep
      MYSQL_USER: threadkeep
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:?}
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    volumes:
      - mysql:/var/lib/mysql
    healthcheck:
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      retries: 60
    restart: unless-stopped

volumes:
  spool:
  mysql:
