# Threadkeep on MySQL, reachable from this machine only. Set MYSQL_PASSWORD (letters and digits)
# and THREADKEEP_SERVICE_KEY, then run `docker compose up`.
services:
  threadkeep:
    build: .
    environment:
      THREADKEEP_DATABASE: mysql://threadkeep:${MYSQL_PASSWORD:?}@mysql:3306/threadkeep
      THREADKEEP_SERVICE_KEY: ${THREADKEEP_SERVICE_KEY:?}
      THREADKEEP_AGENT: ${THREADKEEP_AGENT:-}
      THREADKEEP_LOG_FORMAT: json
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:50051:50051
    volumes:
      - spool:/data
    depends_on:
      mysql:
        condition: service_healthy
    stop_grace_period: 20s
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
