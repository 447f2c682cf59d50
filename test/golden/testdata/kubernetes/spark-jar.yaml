# stint run --on bucket --kind spark --hold -e MODE=offline
id: demo
command: [app.jar, "10"]
roles: {main: {resources: {cpus: 1, memory: 2Gi}}, worker: {count: 2, resources: {cpus: 4, memory: 8Gi, gpus: 1}}}
timeout: 2h
grace: 90s
retries: 3
startTimeout: 20m
kubernetes: {ttl: 1h, serviceAccount: spark, spark: {version: 3.5.1, mainClass: org.example.Train, conf: {spark.sql.shuffle.partitions: "8"}}}
