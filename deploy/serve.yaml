# A Serve config: `serve deploy deploy/serve.yaml`. See docs/deploying.md.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
logging_config:
  log_level: WARNING
  enable_access_log: false
applications:
  - name: coen
    route_prefix: /
    import_path: coen_serving.application:build
    args:
      store: s3://coen/store
    deployments:
      - name: Classifier
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 16
        ray_actor_options:
          num_cpus: 2
      - name: Learner
        ray_actor_options:
          num_cpus: 2
