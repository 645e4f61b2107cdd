# yaml-language-server: $schema=../docs/config.schema.json
apiVersion: berth.dev/v1
kind: Config
placement:
  crossNamespace: true
  route: binding
qos:
  allowedNamespaces:
    system_cores: [monitoring]
  rules:
  - name: offline
    match:
      namespaces: [batch]
      labels: {tier: offline}
    level: reclaimed_cores
    enhancements:
      memory: {oom_priority: "-50"}
  - name: urgent
    match:
      when: object.spec.?priority.orValue(0) >= 1000
    classId: 7
services:
  global:
    nodeSelector: {pool: general}
  profiles:
    drain:
      nodeSelector: {pool: ml}
network:
  classIdReclaimedCores: 10
  classIdSharedCores: 20
  egressCapacityRate: 0.94
