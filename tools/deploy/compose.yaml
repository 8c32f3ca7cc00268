# Untested. See docs/deploying.md.
services:
  kernelgate:
    build:
      context: ../..
      dockerfile: tools/deploy/Dockerfile
      args:
        TORCH: ${TORCH:-torch}
    init: true
    restart: unless-stopped
    ports: ["127.0.0.1:11907:11907"]
    volumes: ["state:/var/lib/kernelgate"]
    cap_drop: [ALL]
    # The sandbox creates a user namespace and mounts a new /proc, which Docker's default profiles deny.
    security_opt: ["seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined", "no-new-privileges=true"]
    deploy:
      resources:
        limits: {memory: 64g, pids: 16384}
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  state:
