# With CUDA MPS: docker compose -f compose.yaml -f compose.mps.yaml up -d
services:
  # NVIDIA's container toolkit adds the daemon to the image, with the driver. It runs as the
  # image's user, 7411, and serves only that user.
  mps:
    extends: {file: compose.yaml, service: hashery}
    build: !reset null
    entrypoint: [nvidia-cuda-mps-control, -f]
    environment: !override
      CUDA_MPS_PIPE_DIRECTORY: /run/nvidia-mps
      CUDA_MPS_LOG_DIRECTORY: /run/nvidia-mps
    healthcheck:
      test: [CMD-SHELL, echo get_default_active_thread_percentage | nvidia-cuda-mps-control]
    init: true
    stop_grace_period: 10s
    network_mode: none
    ports: !reset []
    volumes: !override ["mps:/run/nvidia-mps:nocopy"]
    # All that its clients pin of the host's memory must fit in their common /dev/shm.
    ipc: shareable
    shm_size: ${HASHERY_MPS_SHM:-16g}

  hashery:
    # A server that started sooner would run without MPS.
    depends_on:
      mps: {condition: service_healthy, restart: true}
    ipc: service:mps
    environment:
      CUDA_MPS_PIPE_DIRECTORY: /run/nvidia-mps
    volumes: ["mps:/run/nvidia-mps:nocopy"]

volumes:
  mps:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=7411,gid=7411,mode=0700,size=64m"}
