name: shardmill

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: &auth admin:${SHARDMILL_PASSWORD:?set it in docker/.env}

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?set it in docker/.env}
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the socket already answers while the database is being created.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, prefect]
      interval: 5s
      start_period: 1m

  server:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *auth
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
    networks: [default, database]
    ports:
      - 127.0.0.1:${SHARDMILL_PORT:-4200}:4200
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:4200'); c.request('GET', '/api/ready'); exit(c.getresponse().status != 200)"]
      interval: 5s
      start_period: 3m

  register:
    <<: *image
    command: [python, /app/register.py, /app/prefect.yaml]
    environment: *client
    depends_on:
      server: {condition: service_healthy}

  worker:
    <<: *image
    restart: unless-stopped
    user: ${SHARDMILL_USER:-1000:1000}
    command: [prefect, worker, start, --pool, shardmill, --limit, "${SHARDMILL_RUNS:-1}", --install-policy, never]
    environment:
      <<: *client
      SHARDMILL_WORK_DIR: /data
    volumes:
      - type: bind
        source: ${SHARDMILL_DATA:?set it in docker/.env}
        target: /data
      - cache:/cache
    depends_on:
      register: {condition: service_completed_successfully}

networks:
  database:
    internal: true

volumes:
  cache:
  database:
