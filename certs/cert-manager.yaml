# An issuer of your own for Berth's two certificates. It must be of a kind that fills in ca.crt, as a CA issuer does.
#
#   kubectl apply -f certs/cert-manager.yaml
#   helm install berth charts/berth -n berth-system \
#     --set certificates.mode=certManager --set certificates.issuerRef.name=platform-ca
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: platform-ca, namespace: berth-system}
spec:
  ca:
    # A kubernetes.io/tls Secret with your CA. Whoever can have it sign the name berth-scheduler can place pods.
    secretName: platform-ca
