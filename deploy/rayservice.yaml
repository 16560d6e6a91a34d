# CoEn on KubeRay. See docs/deploying.md for the image, the Secret and the weights' volume.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: coen
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {log_level: WARNING, enable_access_log: false}
    applications:
      - name: coen
        route_prefix: /
        import_path: coen_serving.application:build
        args:
          store: s3://coen/store
          weights: /weights/model.safetensors
        deployments:
          - name: Classifier
            autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 16}
            ray_actor_options: {num_cpus: 2}
          - name: Learner
            ray_actor_options: {num_cpus: 2}
  rayClusterConfig:
    # Every pod needs this Ray and Python 3.14, which the Dockerfile's image has.
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          securityContext: &not-root
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: ray
              image: coen:0.1.0
              env: &env
                # The proxies read the keys from here. It must be the `store` above.
                - {name: COEN_STORE, value: "s3://coen/store"}
                - {name: HF_HUB_OFFLINE, value: "1"}
              envFrom: &credentials
                - secretRef: {name: coen-s3}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "1", memory: 6Gi}
                limits: {cpu: "2", memory: 6Gi}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 3
        minReplicas: 3
        maxReplicas: 9
        rayStartParams: {}
        template:
          spec:
            securityContext: *not-root
            containers:
              - name: ray
                image: coen:0.1.0
                env: *env
                envFrom: *credentials
                resources:
                  requests: {cpu: "2", memory: 10Gi}
                  limits: {cpu: "2", memory: 10Gi}
                volumeMounts:
                  - {name: weights, mountPath: /weights, readOnly: true}
            volumes:
              - name: weights
                # It must be ReadOnlyMany, as in weights.yaml.
                persistentVolumeClaim: {claimName: coen-weights, readOnly: true}
