# A small head and GPU workers that come and go with the work, on AWS: `ray up cluster.yaml`.
# The nodes share no disk: give jobs an s3:// STORAGE_ROOT. docs/cluster.md says what to change first.
cluster_name: unsettled
max_workers: 10
upscaling_speed: 2.0
idle_timeout_minutes: 10
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu  # the Ray that pyproject.toml pins
  container_name: unsettled
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:  # runs the driver, grading and the sweep
    resources: {}
    node_config:
      InstanceType: m6i.4xlarge
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  one_gpu:  # one 48 GB L40S: a 7B or 8B model
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config: &worker
      InstanceType: g6e.2xlarge
      IamInstanceProfile: {Name: ray-autoscaler-v1}  # workers write shards, so they need a role that reaches S3
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 400}}
  four_gpus:  # four of them: a 32B model, tensor parallel
    min_workers: 0
    max_workers: 2
    resources: {}
    node_config:
      <<: *worker
      InstanceType: g6e.12xlarge

file_mounts:
  /tmp/unsettled: .
rsync_exclude: ["**/.git", "**/.venv*", "/storage"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install "/tmp/unsettled[vllm]"
head_setup_commands:
  - pip install boto3

# The dashboard stays on the head's loopback; `ray dashboard cluster.yaml` forwards it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
