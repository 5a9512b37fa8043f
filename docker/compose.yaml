# docker compose -f docker/compose.yaml up --build, then open http://127.0.0.1:8000/?token=demo
name: stream-cluster

x-program: &program
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    topics:
      condition: service_completed_successfully

services:
  kafka:
    image: &kafka apache/kafka:4.0.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  topics:
    image: *kafka
    depends_on:
      kafka:
        condition: service_healthy
    entrypoint:
      - sh
      - -ec
      - |
        for topic in events anomalies; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 \
            --create --if-not-exists --topic "$$topic" --partitions 3
        done

  producer:
    <<: *program
    entrypoint: [python, /opt/stream-cluster/produce_demo.py]
    command: ["kafka://kafka:19092/events"]

  engine:
    <<: *program
    command:
      - kmeans
      - kafka://kafka:19092/events
      - --features=x,y
      - --half-life=5000
      - --anomalies=kafka://kafka:19092/anomalies
      - --state=state
      - --group=stream-cluster
      - --serve=0.0.0.0:8000
    environment:
      STREAM_CLUSTER_TOKEN: ${STREAM_CLUSTER_TOKEN:-demo}
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["state:/data"]
    stop_grace_period: 30s

volumes:
  kafka:
  state:
