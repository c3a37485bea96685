# An NVIDIA GPU. The host needs NVIDIA's container toolkit.
services:
  batchline:
    build:
      args:
        RUNTIME: onnxruntime-gpu[cuda,cudnn]>=1.32
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
    environment:
      BATCHLINE_DEVICE: gpu
