# The driver. If its pod dies, the job starts another, which resumes from the run's folder once
# the dead driver's lease has expired.
apiVersion: batch/v1
kind: Job
metadata:
  name: emfs-fit
spec:
  backoffLimit: 6
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: driver
          image: emfs-dask:latest
          args:
            - emfs
            - fit
            - s3://my-bucket/source.parquet
            - s3://my-bucket/target.parquet
            - --label=label
            - --output=s3://my-bucket/run
            - --scheduler=tls://emfs-scheduler:8786
            - --connect-timeout=600
            - --tls-ca=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom:
            - secretRef: {name: emfs-s3}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: emfs-tls, defaultMode: 0440}
