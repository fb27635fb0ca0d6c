# One run on KubeRay 1.5.1 or later. Push the image to a registry that the cluster can reach, name it
# below, and from the root of the checkout:
#   kubectl create configmap distrib-prometheus --from-file=deploy/prometheus
#   kubectl apply -f deploy/results.yaml -f deploy/rayjob.yaml
#
# To resume the run, change the entrypoint to `distrib resume /results/cartpole`, and replace the job.
# The results stay, on the volume of results.yaml:
#   kubectl delete -f deploy/rayjob.yaml
#   kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distrib
spec:
  entrypoint: >-
    distrib train CartPole-v1 --steps 10M --device cuda --out /results/cartpole
    --set metrics_host=0.0.0.0 --set discovery_dir=/tmp/distrib-targets
  # Ray kills a stopped job after 3 s by default, which is too soon to save a large replay.
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"  # as in the image
    authOptions:
      mode: token  # KubeRay makes a random one, and keeps it in a Secret
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # keeps the learner, the actors and the shards off the head
      template:
        spec:
          securityContext:
            fsGroup: 1000
          containers:
            - name: ray-head
              image: &image registry.example.com/distrib:cuda12
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: targets, mountPath: /tmp/distrib-targets}
            # The driver runs in this pod, and writes the address of the learner's pod into `targets`.
            # To look: kubectl port-forward HEAD_POD 9090
            - name: prometheus
              image: prom/prometheus:v3.5.0
              args:
                - --config.file=/etc/prometheus/prometheus.yml
                - --storage.tsdb.path=/results/.prometheus
                - --storage.tsdb.retention.time=90d
                - --web.listen-address=127.0.0.1:9090
              resources:
                limits: {cpu: 500m, memory: 1Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: targets, mountPath: /tmp/distrib-targets, readOnly: true}
                - {name: prometheus, mountPath: /etc/prometheus, readOnly: true}
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: distrib-results}
            - name: targets
              emptyDir: {}
            - name: prometheus
              configMap: {name: distrib-prometheus}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 16Gi}
