# yaml-language-server: $schema=stack.schema.json
# Training on two MI300X nodes over InfiniBand, and a model server on a third. The teams lend each other idle GPUs.
config:
  gpu-cluster:cluster: {cloud: aks, location: francecentral}
  gpu-cluster:pools:
    train: {gpu: mi300x, nodes: 3, infiniband: true, prefetch: true, acceptance: true}
  gpu-cluster:sharing: true
  gpu-cluster:teams:
    research: {gpus: {train: 16}}
    product: {gpus: {train: 8}}
  gpu-cluster:workerSizes:
    node: {gpus: 8}
    one: {gpus: 1}
  gpu-cluster:volumes:
    checkpoints: {team: research, size: 2Ti}
    models: {team: product, size: 1Ti}
  gpu-cluster:secrets:
    # Set each with `pulumi config set --secret --path gpu-cluster:secrets.<name>`.
    hfToken: {secure: not-set}
    registryToken: {secure: not-set}
  gpu-cluster:registries:
    registry.example.com: {username: research, secret: registryToken}
  gpu-cluster:jobs:
    pretrain:
      size: node
      nodes: 2
      team: research
      image: registry.example.com/research/train:1  # build examples/torchrun, and push it to a registry of your own
      command: torchrun train.py /checkpoints
      volumes: {checkpoints: /checkpoints}
  gpu-cluster:services:
    chat:
      size: one
      team: product
      model: Qwen/Qwen3-32B
      env: {HF_TOKEN: {secret: hfToken}}
      volumes: {models: /root/.cache/huggingface}
