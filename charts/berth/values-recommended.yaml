# For a new installation. The defaults in values.yaml differ, because they must not change under those who rely on them.

config:
  placement:
    # Needs no second scheduler, which could overcommit nodes, and covers every scheduler that the cluster has.
    route: binding
    # A worker waits this long for its node to be patched and rebooted, so that a drain does not cost its cache.
    # Use 0 if caches are in memory, or if a worker that is down costs you more than one that is cold.
    waitForNodeSeconds: 600
  qos:
    # A class id is the platform's to give. A pod that could state its own could take another level's traffic class.
    classIdNamespaces: []
    allowedNamespaces:
      # This level borrows idle bandwidth first. List the namespaces of your own system pods here.
      system_cores: []

# Berth's calls decide binds, so they should not queue behind those of every other service account.
flowSchema:
  enabled: true

# Reports each node's NICs, without which no bandwidth pod is placed, and delivers what pods request.
# It needs a namespace that allows the privileged pod security level. On virtual machines, also set defaultSpeed.
agent:
  enforce: true
