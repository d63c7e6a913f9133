# One member's machine, whose tasks' computers are pods. Give each member a namespace of their own, since a worker can
# use the host's role. It needs a Secret named tieline-host with TIELINE_URL and token, a machine token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tieline-host
resources: [host.yaml]
