# The volume that holds the runs of rayjob.yaml. It has a file of its own, so that deleting the job keeps the results.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: distrib-results
spec:
  accessModes: [ReadWriteOnce]  # only the head writes results
  resources:
    requests:
      storage: 50Gi
