# The hub. It needs a Secret named tieline with TIELINE_DATABASE_URL, and an Ingress of your own to its Service.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tieline
resources: [hub.yaml]
configMapGenerator:
  - name: tieline
    files: [config.toml]
