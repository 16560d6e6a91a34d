# Workers on several nodes mount the weights at once, which ReadWriteOnce does not allow.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: coen-weights
spec:
  accessModes: [ReadOnlyMany]
  storageClassName: ""
  volumeName: coen-weights
  resources:
    requests: {storage: 1Gi}
