# A scheduler and its workers. Build and push cluster/Containerfile, put its name in place of
# emfs-dask:latest here and in fit.yaml, and then:
#   cluster/hosts/make-certificates.sh certificates
#   kubectl create secret generic emfs-tls --from-file=certificates
#   kubectl create secret generic emfs-s3 --from-env-file=s3.env    # AWS_ACCESS_KEY_ID=...
#   kubectl apply -f cluster/kubernetes/cluster.yaml -f cluster/kubernetes/fit.yaml
apiVersion: v1
kind: Service
metadata:
  name: emfs-scheduler
spec:
  selector: {app: emfs-scheduler}
  ports:
    - {name: dask, port: 8786}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: emfs-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: emfs-scheduler}
  template:
    metadata:
      labels: {app: emfs-scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: emfs-dask:latest
          args: [start-scheduler.sh, /tls, $(POD_IP)]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - containerPort: 8786
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: emfs-tls, defaultMode: 0440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: emfs-workers
spec:
  replicas: 8
  selector:
    matchLabels: {app: emfs-workers}
  template:
    metadata:
      labels: {app: emfs-workers}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: workers
          image: emfs-dask:latest
          args: [start-workers.sh, /tls, emfs-scheduler, --nworkers, "4", --memory-limit, 2GB]
          envFrom:
            - secretRef: {name: emfs-s3}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: emfs-tls, defaultMode: 0440}
